"""`manage.py durable check-replay`."""

import json
from io import StringIO

import pytest
from django.apps import apps
from django.core.management import CommandError, call_command

from durable_tasks import emit
from tests.support.notes import notes

ORDER = """
@dataclass
class Quote:
    cents: int

class Shipped(Event, name="shipped"):
    carrier: str = "post"

@task
def order(ctx, number):
    quote = ctx.step("quote", Quote, 100)
    ctx.step("book", note, "booked")
    ctx.wait_for_any("race", paid=Paid, shipped=Shipped)
"""

# It stops in a backoff of the body, so its last record has an outcome.
BACKING_OFF = """
@dataclass
class Quote:
    cents: int

class Shipped(Event):
    pass

@task
def child(ctx, number):
    pass

PAST = []

@task
def order(ctx):
    {}
    PAST.append(1)
    raise OSError
"""


def run(*flags):
    out, errors = StringIO(), StringIO()
    try:
        call_command("durable", "check-replay", *flags, stdout=out, stderr=errors)
    except CommandError as error:
        return error.returncode, out.getvalue(), f"{errors.getvalue()}{error}"
    return 0, out.getvalue(), errors.getvalue()


def every_row():
    models = apps.get_app_config("durable_tasks").get_models()
    return [list(model.objects.order_by("pk").values()) for model in models]


@pytest.fixture
def waiting(durable, deploy):
    handle = deploy(ORDER).order.start(1)
    durable.drain()
    return handle


def test_unchanged_code_passes_and_only_live_executions_count(durable, deploy, waiting):
    shop = deploy(ORDER)
    shop.order.start(2)
    shop.order.start(3).cancel()
    assert run() == (0, "No live execution would break.\n", "Replayed 2 live executions\n")


@pytest.mark.parametrize(
    ("old", "new", "key", "message"),
    [
        ("def order(", "def purchase(", "", "No task is named 'shop.order'"),
        ("ctx, number", "ctx, number, shop", "", "arguments do not fit"),
        ('step("book", note, "booked")', 'sleep("book", 1)', "book", "recorded as a step"),
        ('"booked"', '"reserved"', "book", "other arguments"),
        ("Quote", "Offer", "quote", "RENAMED_TYPES"),
        ("cents: int", "cents: int\n    tax: int", "quote", "Give that field a default"),
        ('name="shipped"', 'name="sent"', "race::shipped", "name='shipped'"),
        ('    ctx.step("book', '    quote.euros\n    ctx.step("book', "quote", "AttributeError"),
        ("paid=Paid", "paid=Paid.where(nr=1)", "book", "InvalidFilter"),
        ("    quote =", "    note('body')\n    quote =", "", "read-only transaction"),
    ],
)
def test_each_kind_of_break_is_found(waiting, deploy, findings, old, new, key, message):
    deploy(ORDER.replace(old, new))
    [found] = findings()
    assert found[:2] == (True, key)
    assert message in found[2]
    assert notes() == ["booked"]


@pytest.mark.parametrize(
    ("old", "new", "key", "message"),
    [
        ("paid=Paid", "paid=Paid, late=Disputed", "race", "The open race would gain 'late'."),
        ("paid=Paid, ", "", "race", "The open race would lose 'paid'."),
        ("paid=", "settled=", "race", "would gain 'settled' and lose 'paid'."),
        ("paid=Paid", "paid=Paid, **dict.fromkeys('abcdefg', Paid)", "race", "'e' and 2 more."),
        ("    quote =", "    ctx.step('new', note, 'new')\n    quote =", "new", "ctx.patched()"),
        ("    ctx.wait_for_any", "    return\n    ctx.wait_for_any", "book", "ends before"),
    ],
)
def test_a_change_that_executions_survive_is_a_note(
    waiting, deploy, findings, old, new, key, message
):
    deploy(ORDER.replace(old, new))
    before = every_row()
    [found] = findings()
    assert found[:2] == (False, key)
    assert message in found[2]
    status, out, _ = run()
    assert (status, out.partition(":")[0]) == (0, "Note")
    assert (every_row(), notes()) == (before, ["booked"])


def test_a_patched_change_is_no_finding_and_is_not_recorded(waiting, deploy, findings):
    patch = "    ctx.report(at=1)\n    if ctx.patched('p'):\n        ctx.now()\n    quote ="
    deploy(ORDER.replace("    quote =", patch))
    before = every_row()
    assert findings() == []
    assert every_row() == before


def test_a_requested_cancellation_is_neither_delivered_nor_hides_a_change(
    waiting, deploy, findings, django_capture_on_commit_callbacks
):
    with django_capture_on_commit_callbacks(execute=True):
        waiting.cancel()
    deploy(ORDER.replace("paid=Paid, ", ""))
    before = every_row()
    assert findings() == [(False, "race", "The open race would lose 'paid'.")]
    assert every_row() == before


@pytest.mark.parametrize(
    "call",
    [
        'ctx.step("last", Quote, 1)',
        'ctx.step("last", lambda: PAST.append(0) or 1 / 0)',
        'ctx.sleep("last", "1h")',
        'ctx.sleep("last", 0)',
        'ctx.wait_for_event("last", Paid)',
        'ctx.wait_for_any("last", paid=Paid, timeout=0)',
        'ctx.wait_for_all("last", paid=Paid)',
        'ctx.listen("last", Paid)',
        'ctx.invoke("last", child, 1)',
        'ctx.map("last", child, [1, 2])',
        "ctx.now()",
        "pass",
    ],
)
def test_no_step_runs_and_no_code_past_the_last_record(durable, deploy, findings, call):
    handle = deploy(BACKING_OFF.format(call)).order.start()
    durable.drain()
    assert handle.status() in ("pending", "waiting")
    shop = deploy(BACKING_OFF.format(call))
    assert (findings(), shop.PAST) == ([], [])


@pytest.mark.parametrize(
    ("call", "old", "new", "message"),
    [
        ('ctx.step("last", Quote, 1)', "Quote, 1", "Quote, 2", "other arguments"),
        ('ctx.start("last", child, 1)', "child, 1", "child, 2", "other arguments"),
        ('ctx.step("last", Quote, 1)', "Quote", "Offer", "RENAMED_TYPES"),
        ('ctx.subscribe("last", Shipped)', "Shipped", "Sent", "shop.Shipped"),
    ],
)
def test_the_last_record_is_checked_too(durable, deploy, findings, call, old, new, message):
    deploy(BACKING_OFF.format(call)).order.start()
    durable.drain()
    deploy(BACKING_OFF.format(call).replace(old, new))
    [found] = findings()
    assert found[:2] == (True, "last")
    assert message in found[2]


def test_a_step_that_an_earlier_deploy_added_does_not_end_the_check(
    durable, waiting, deploy, findings
):
    added = ORDER.replace("    quote =", "    ctx.step('new', int)\n    quote =")
    deploy(added)
    durable.drain()
    assert durable.history(waiting)[-1].key == "new"
    deploy(added.replace('"booked"', '"reserved"'))
    assert [found[:2] for found in findings()] == [(True, "book")]


@pytest.mark.parametrize("call", ["ctx.step", "ctx.using(atomic=True).step"])
def test_a_break_below_new_steps_is_found(waiting, deploy, findings, call):
    added = f"    {call}('new', note, 'new')\n" * 2
    deploy(ORDER.replace("    quote =", f"{added}    quote =").replace('"booked"', '"reserved"'))
    before = every_row()
    assert [found[:2] for found in findings()] == [(True, "book")]
    assert (run()[0], every_row(), notes()) == (1, before, ["booked"])


@pytest.mark.parametrize(
    "added",
    [
        "rate = ctx.step('new', int)",
        "print(ctx.step('new', int))",
        "ctx.sleep('new', '1h')",
        "while True: ctx.step('new', int)",
    ],
)
def test_an_execution_that_was_not_checked_to_its_end_is_not_called_safe(waiting, deploy, added):
    deploy(ORDER.replace("    quote =", f"    {added}\n    quote ="))

    status, out, _ = run()
    assert (status, out.splitlines()[0]) == (0, "UNCHECKED: shop.order at 'new', 1 execution")
    assert out.endswith("1 execution of 1 could not be checked to the end, and may still break.\n")
    assert "No live execution" not in out
    report = json.loads(run("--json")[1])
    assert (report["broken"], report["unchecked"]) == (0, 1)
    assert report["findings"][0]["unchecked"]


@pytest.mark.parametrize("added", ["ctx.sleep('new', '1h')", "ctx.wait_for_any('new', paid=Paid)"])
def test_an_open_call_above_the_rest_of_a_history_is_not_its_end(durable, waiting, deploy, added):
    source = ORDER.replace("    quote =", f"    {added}\n    quote =")
    deploy(source)
    durable.drain()
    deploy(source.replace('"booked"', '"reserved"'))
    assert json.loads(run("--json")[1])["unchecked"] == 1


def test_a_wait_that_ended_below_a_new_one_is_not_called_safe(durable, deploy, findings):
    source = """
        @task
        def order(ctx):
            {}
            ctx.step("book", int)
            ctx.sleep("pause", "1h")
    """
    deploy(source.format("")).order.start()
    durable.drain()
    deploy(source.format("ctx.wait_for_event('new', Paid)"))
    durable.advance("1h")
    [found] = findings()
    assert "the recorded call 'book'" in found[2]


def test_a_step_that_moved_below_the_open_wait_is_not_called_safe(waiting, deploy):
    deploy(ORDER.replace('ctx.step("book", note, "booked")', "pass") + '    ctx.now("book")')
    status, out, _ = run()
    assert (status, out.splitlines()[0]) == (0, "UNCHECKED: shop.order at 'race', 1 execution")
    assert "dropped the recorded call 'book', or makes it after this one" in out


def test_a_step_in_finally_does_not_run(durable, deploy, findings):
    source = """
        @task
        def order(ctx):
            try:
                ctx.wait_for_any("race", paid=Paid)
            finally:
                ctx.step("release", RAN.append, 1)

        RAN = []
    """
    deploy(source).order.start()
    durable.drain()
    shop = deploy(source)
    assert (findings(), shop.RAN) == ([], [])


def test_breaks_are_grouped_by_task_and_key_and_set_the_exit_status(durable, deploy, shrink):
    shrink("replay check page", 2)
    source = """
        @task
        def order(ctx, key):
            ctx.{call}
            ctx.wait_for_event("paid", Paid)

        @task
        def refund(ctx, key):
            ctx.{call}
            ctx.wait_for_event("paid", Paid)
    """
    shop = deploy(source.format(call="now(key)"))
    many = shop.order.start_many([("a",)] * 4)
    others = [shop.order.start("b"), shop.refund.start("a")]
    durable.drain()
    shop.order.start("not yet run")
    deploy(source.format(call="step(key, int)"))

    status, out, errors = run("--json")
    report = json.loads(out)
    assert (status, report["checked"], report["broken"]) == (1, 7, 6)
    assert errors.endswith("6 executions of 7 would break.")
    assert [(f["task_name"], f["key"], f["count"], f["examples"]) for f in report["findings"]] == [
        ("shop.order", "a", 4, sorted(str(handle.id) for handle in many)[:3]),
        ("shop.order", "b", 1, [str(others[0].id)]),
        ("shop.refund", "a", 1, [str(others[1].id)]),
    ]

    status, out, _ = run()
    assert (status, out.splitlines()[0]) == (1, "BREAKS: shop.order at 'a', 4 executions")


def test_a_database_error_in_one_execution_does_not_spread(durable, deploy):
    source = """
        @task
        def order(ctx, writes):
            {}
            ctx.wait_for_event("paid", Paid)
    """
    deploy(source.format("")).order.start_many([(True,), (False,), (True,), (False,)])
    durable.drain()
    shop = deploy(source.format("note('body') if writes else notes()"))
    assert json.loads(run("--json")[1])["broken"] == 2
    emit(shop.Paid())  # The caller's transaction can write again.
