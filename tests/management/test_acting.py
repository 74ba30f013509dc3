from dataclasses import dataclass
from decimal import Decimal
from io import BytesIO
from uuid import UUID

import pytest
from django.core.management import CommandError
from pydantic import BaseModel, SecretStr

from durable_tasks import Cancelled, Event, PermanentError, Status, get_execution, task
from durable_tasks.models import EmittedEvent, Execution, Step


class Signed(Event, name="cli.signed"):
    number: int
    by: str = ""


@task(name="cli.invoice")
def invoice(ctx, customer: UUID, amount: Decimal, note="none"):
    return customer, amount, note


@task(name="cli.await_signature")
def await_signature(ctx):
    return ctx.wait_for_event("signature", Signed).by


@dataclass
class Line:
    price: Decimal
    quantity: int = 1


class Card(BaseModel):
    number: SecretStr
    cvc: int


@task(name="cli.charge")
def charge(ctx, card: Card | None = None, lines: tuple[Line, ...] = (), rate: float = 0.0):
    return lines, rate


# As with `from __future__ import annotations` and imports under TYPE_CHECKING.
@task(name="cli.split")
def split(ctx: "Unseen", total: "Decimal", *to: UUID, via: "Unseen" = None, **fees: Decimal):  # noqa: F821
    return total, to, fees


CUSTOMER = UUID(int=42)


@pytest.mark.parametrize(
    "given", [f'["{CUSTOMER}", "1.50"]', f'{{"amount": "1.50", "customer": "{CUSTOMER}"}}']
)
def test_start_gives_arguments_the_types_of_their_annotations(cli, durable, given):
    handle = get_execution(cli("start", "cli.invoice", given, "--tag", "order=42", "--queue", "q"))
    durable.drain()

    assert repr(handle.result()) == repr((CUSTOMER, Decimal("1.50"), "none"))
    assert Execution.objects.tagged(order=42).get().queue == "q"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("source", ["file", "stdin"])
def test_json_is_read_as_people_save_it(cli, durable, tmp_path, encoding, source):
    handle = await_signature.start()
    durable.drain()
    data = '{\r\n  "number": "7",\r\n  "by": "Zürich office"\r\n}\r\n'.encode(encoding)
    (tmp_path / "event.json").write_bytes(data)
    if source == "file":
        cli("emit", "cli.signed", "--file", tmp_path / "event.json")
    else:
        cli("emit", "cli.signed", "-", stdin=BytesIO(data))
    durable.drain()

    assert handle.result() == "Zürich office"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["start", "cli.invoce"], "Did you mean 'cli.invoice'"),
        (["start", "cli.invoice"], "missing a required argument: 'customer'"),
        (["start", "cli.invoice", '["x", 1]'], "customer does not fit.*valid UUID"),
        (["start", "cli.await_signature", "--delay", "1 month"], "month"),
        (["emit", "cli.signed", "{'number': 1}"], "line 1, column 2"),
        (["emit", "cli.signed", '{"number": 1, "number": 2}'], "'number' twice"),
        (["emit", "cli.signed", '{"numbr": 1}'], "Did you mean 'number'"),
        (["emit", "cli.signed", "[1]"], "cli.signed|Signed"),
        (["emit", "cli.signed", " "], "is empty"),
        (["emit", "cli.signed", "--file", "missing.json"], "Cannot read 'missing.json'"),
        (["emit", "cli.signed", "{}", "--file", "event.json"], "not both"),
        (["start", "cli.charge", '{"lines": [{"price": 1, "qty": 5}]}'], r"lines\.0\.qty"),
        (["start", "cli.split", '{"total": 1, "via": "x"}'], "annotation of 'via'.*Unseen"),
        (["start", "cli.await_signature", "--tag", "a=1", "--tag", "a=2"], "'a' twice"),
        (["prune", "--older-than", "30"], "has no unit"),
        (["prune", "--events-older-than", "7"], "has no unit"),
        (["show", "42"], "not an execution's id"),
        (["cancel", CUSTOMER], "No execution has the id"),
    ],
)
def test_bad_input_names_its_cause_and_stores_nothing(cli, arguments, words):
    with pytest.raises(CommandError, match=words):
        cli(*arguments)

    assert not Execution.objects.exists()
    assert not EmittedEvent.objects.exists()


def test_a_file_in_a_legacy_encoding_is_refused_rather_than_misread(cli):
    with pytest.raises(CommandError, match="Save it as UTF-8"):
        cli("emit", "cli.signed", "-", stdin=BytesIO('{"by": "Zürich"}'.encode("cp1252")))


def test_one_refusal_does_not_keep_the_others_from_being_cancelled(cli, durable):
    done = invoice.start(CUSTOMER, Decimal(1))
    durable.drain()
    pending = await_signature.start()

    with pytest.raises(CommandError, match="has already succeeded"):
        cli("cancel", done.id, pending.id, "--reason", "mistake")

    assert pending.status() == Status.CANCELLED


def test_retry_lets_a_failed_execution_go_on(cli, durable):
    problems = [PermanentError("not yet")]

    @task
    def flaky(ctx):
        if problems:
            raise problems.pop()

    handle = flaky.start()
    durable.drain()
    cli("retry", handle.id)
    durable.drain()

    assert handle.status() == Status.SUCCEEDED


def test_prune_removes_what_its_dry_run_counted(cli, durable):
    invoice.start_many([(CUSTOMER, Decimal(1))] * 3)
    live = await_signature.start()
    durable.advance("2d")

    assert "RETENTION is not set" in cli("prune")
    assert "Would remove 3 executions" in cli("prune", "--older-than", "1d", "--dry-run")
    assert Execution.objects.count() == 4
    assert "Removed 3 executions" in cli("prune", "--older-than", "1d")
    assert Execution.objects.get().id == live.id


def test_cancelling_twice_is_no_mistake(cli):
    handle = await_signature.start()

    assert "already cancelled" in cli("cancel", handle.id, handle.id)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (f'["1.50", "{CUSTOMER}"]', (Decimal("1.50"), (CUSTOMER,), {})),
        ('{"total": 1, "tip": "0.50"}', (Decimal(1), (), {"tip": Decimal("0.50")})),
    ],
)
def test_each_annotation_is_read_by_itself(cli, durable, given, expected):
    handle = get_execution(cli("start", "cli.split", given))
    durable.drain()

    assert repr(handle.result()) == repr(expected)


def test_a_number_keeps_the_digits_that_a_float_would_lose(cli, durable):
    given = '{"lines": [{"price": 12345678901234567.89}], "rate": 0.10000000000000001}'
    handle = get_execution(cli("start", "cli.charge", given))
    durable.drain()

    assert repr(handle.result()) == repr(((Line(Decimal("12345678901234567.89")),), 0.1))


@pytest.mark.parametrize(
    "given", ['[{"number": "4242", "cvc": "x"}]', '[{"cvc": 1 "number": "4242"}]', '["4242"]']
)
def test_a_refusal_does_not_repeat_what_may_be_a_secret(cli, given):
    with pytest.raises(CommandError) as refusal:
        cli("start", "cli.charge", given)

    assert "4242" not in str(refusal.value)


def test_options_may_stand_anywhere_and_so_may_django_s_own(cli):
    cli("start", "cli.split", "--queue", "q", "[1]", "--settings", "tests.settings", "-v", "2")

    assert Execution.objects.get().queue == "q"


def test_prune_counts_the_continuations_of_a_live_loop(cli, durable):
    @task
    def loop(ctx, number):
        ctx.sleep("rest", "1s" if number < 3 else "99d")
        ctx.continue_as_new(number + 1)

    loop.start(0)
    durable.advance("2d")

    assert "Removed 0 executions and 2 earlier continuations." in cli("prune", "--older-than", "1d")


def test_cancel_says_that_a_failed_execution_is_not_compensated(cli, durable):
    @task
    def order(ctx):
        try:
            ctx.step("ship", ship_nothing)
        except Cancelled:
            ctx.step("refund", int)
            raise

    failed = order.start()
    durable.drain()

    said = cli("cancel", failed.id, order.start().id).splitlines()
    durable.drain()

    assert ["no compensation runs" in line for line in said] == [True, False]
    assert failed.status() == Status.CANCELLED
    assert not Step.objects.filter(key="refund").exists()


def ship_nothing():
    raise PermanentError("out of stock")


@pytest.mark.parametrize("command", [("emit", "cli.signed"), ("start", "cli.invoice")])
def test_json_too_deep_to_parse_is_refused_with_the_limit(cli, command):
    with pytest.raises(CommandError, match="nested over 100 levels deep"):
        cli(*command, "[" * 500_000 + "]" * 500_000)
