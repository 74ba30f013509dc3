import json
import os
from datetime import datetime
from io import BytesIO, StringIO, TextIOWrapper

from django.core.management import call_command

from durable_tasks import Event, PermanentError, emit, task

ESCAPES = "\x1b[2J\x1b]0;title\x07\x9b\u202e<script>"


class Said(Event):
    text: str


@task(name="cli.listener")
def listener(ctx, text):
    ctx.step(text, str, text)
    heard = ctx.wait_for_any("race", said=Said, timeout="1h")
    raise PermanentError(heard.event.text)


def play(durable, text="hello"):
    handle = listener.using(tags={"text": text}, queue=text).start(text)
    durable.drain()
    emit(Said(text=text))
    durable.drain()
    return handle


def test_list_filters_and_puts_the_newest_first(cli, durable):
    failed = play(durable)
    pending = listener.start_many([("a",), ("b",)])

    def listed(*flags):
        return [row["id"] for row in json.loads(cli("list", "--json", *flags))]

    assert listed() == [str(handle.id) for handle in (pending[1], pending[0], failed)]
    assert listed("--limit", 1) == [str(pending[1].id)]
    assert listed("--status", "failed") == listed("--tag", "text=hello") == [str(failed.id)]
    assert cli("list", "--task", "other") == "No execution matches.\n"


def test_show_has_the_history_the_winner_and_the_error(cli, durable):
    handle = play(durable)

    shown = json.loads(cli("show", handle.id, "--json"))
    step, race = shown["history"]
    assert (shown["error"]["type"], shown["error"]["message"]) == ("PermanentError", "hello")
    assert step["summary"] == "'hello'"
    assert [b["name"] for b in race["branches"] if b["state"] == "won"] == ["said"]
    assert "Said(text='hello')" in cli("show", handle.id)


def test_stats_says_that_no_worker_is_alive_and_groups_failures(cli, durable):
    play(durable)
    play(durable)
    listener.start("due")

    found = json.loads(cli("stats", "--json"))
    assert [group["count"] for group in found["failures"]] == [2]
    assert "No worker is alive" in cli("stats")
    assert "said 100%" in cli("stats")


def test_escape_codes_are_shown_as_text(cli, durable):
    handle = play(durable, ESCAPES)

    for arguments in (["list"], ["show", handle.id], ["stats"]):
        for output in (cli(*arguments), cli(*arguments, "--json")):
            assert "<script>" in output
            assert output.replace("\n", "").isprintable()


def test_a_tag_is_found_whether_it_was_stored_as_a_number_or_as_text(cli):
    handles = [listener.using(tags={"order": order}).start("") for order in (42, "42", "042")]

    found = json.loads(cli("list", "--tag", "order=42", "--json"))

    assert {row["id"] for row in found} == {str(handle.id) for handle in handles[:2]}
    assert cli("list", "--tag", "order=\udcff") == "No execution matches.\n"


def test_list_says_when_it_stops_at_its_limit(cli):
    listener.start_many([("a",), ("b",)])

    def remark(limit):
        errors = StringIO()
        call_command("durable", "list", "--limit", limit, stdout=StringIO(), stderr=errors)
        return errors.getvalue()

    assert "--limit" in remark("1")
    assert remark("3") == remark("9" * 30) == ""


@task(name="cli.picky")
def picky(ctx):
    ctx.report(stage="listening")
    ctx.wait_for_any("race", said=Said.where(text="yes"))


def test_show_names_the_event_that_a_branch_nearly_got(cli, durable):
    handle = picky.start()
    durable.drain()
    emit(Said(text="Yes"))
    durable.drain()

    assert "near miss" in (shown := cli("show", handle.id))
    assert "'Yes'" in shown


def test_a_closed_pipe_neither_fails_nor_cuts_short_a_command(db):
    handles = listener.start_many([("a",), ("b",)])
    reader, writer = os.pipe()
    os.close(reader)

    with open(writer, "w", buffering=1) as pipe:
        call_command("durable", "cancel", *(str(handle.id) for handle in handles), stdout=pipe)

    assert [handle.status() for handle in handles] == ["cancelled"] * 2


def test_what_the_terminal_cannot_encode_is_spelt_out(durable):
    handle = play(durable, "Zürich")
    out = TextIOWrapper(BytesIO(), encoding="ascii", write_through=True)

    call_command("durable", "show", str(handle.id), stdout=out)

    assert rb"Z\xfcrich" in out.buffer.getvalue()


def test_json_times_have_an_offset_without_use_tz(cli, durable, settings):
    handle = play(durable)
    settings.USE_TZ = False

    shown = json.loads(cli("show", handle.id, "--json"))

    assert datetime.fromisoformat(shown["history"][0]["created_at"]).tzinfo
