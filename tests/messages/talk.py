"""What the tests of messages send, and to whom."""

from durable_tasks import Event, PermanentError, WaitTimeout, task
from durable_tasks.models import Message
from tests.support.notes import notes


class Said(Event):
    text: str = ""
    topic: str = ""


def say(handle, *texts, **fields):
    return [handle.send(Said(text=text, **fields)) for text in texts]


def unread(handle):
    return Message.objects.filter(execution_id=handle.id, read_at=None).count()


@task
def conversation(ctx, name="", idle="1h"):
    """Answers in capitals. It ends when it is idle, or when told "bye" or "fail"."""
    heard = []
    while heard[-1:] != ["bye"]:
        try:
            said = ctx.wait_for_event("next", Said, timeout=idle)
        except WaitTimeout:
            break
        heard.append(said.text)
        if said.text == "fail":
            ctx.step("check", fail_until_mended)
        ctx.reply("answer", said, name + said.text.upper())
    return heard


def fail_until_mended():
    if "mended" not in notes():
        raise PermanentError("broken")


def tell(text, *args, key="k", message_key=None, to=conversation, **options):
    """Send-or-start."""
    keyed = to.using(dedupe_key=key, dedupe_while="live", message_key=message_key, **options)
    return keyed.send(Said(text=text), *args)
