import json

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
    assert (shown["error"], step["summary"]) == ("PermanentError: hello", "'hello'")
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
