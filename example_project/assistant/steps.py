"""The two ends of a turn. Each is safe to repeat, and tells the page once it has committed."""

from django.db import transaction

from durable_tasks import current_step
from example_project.assistant import transcript
from example_project.assistant.models import Refund, Turn

TURNS_REMEMBERED = 20


def begin(turn_id: int) -> tuple[str | None, list[bytes]]:
    """The question, unless it has been stopped already, and the messages of the last turns."""
    # The execution that was sent the question may have ended and passed it on.
    Turn.objects.filter(pk=turn_id).update(
        state=Turn.State.ANSWERING, execution_id=current_step().execution_id
    )
    transcript.write(turn_id, transcript.CHANGED)
    turn = Turn.objects.get(pk=turn_id)
    earlier = turn.conversation.turns.exclude(state__in=Turn.UNFINISHED)
    latest = earlier.reverse().values_list("model_messages", flat=True)[:TURNS_REMEMBERED]
    return None if turn.stop_pressed else turn.question, [bytes(each) for each in latest][::-1]


def save(turn_id: int, state: Turn.State, model_messages: bytes) -> None:
    # From the stream, since the model's messages lack an answer that was cut short.
    parts = transcript.read(turn_id)
    unpaid = [Refund.State.WAITING, Refund.State.APPROVED]
    with transaction.atomic():
        Turn.objects.filter(pk=turn_id).update(
            state=state, parts=parts, model_messages=model_messages
        )
        Refund.objects.filter(turn=turn_id, state__in=unpaid).update(state=Refund.State.WITHDRAWN)
    transcript.write(turn_id, transcript.CHANGED)
