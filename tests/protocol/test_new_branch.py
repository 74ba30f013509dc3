"""A whole new kind of branch, added as docs/architecture.md says and with no change to the engine.

A flag wins a race once somebody raises it, and gives the body their note.
"""

from uuid import UUID

import pytest

from durable_tasks import Event, TimedOut, Winner, emit, task
from durable_tasks.protocol.branches import BringsEvent
from durable_tasks.protocol.records import SubscribeRecord
from durable_tasks.replay.handles import Handle
from durable_tasks.values.previews import Phrase
from tests.admin.pages import section, url_of
from tests.support.events import Decided

pytestmark = pytest.mark.django_db


# Its class.
class FlagBranch(BringsEvent):
    kind, closes_on_loss = "flag", True

    def decode(self, result):
        return super().decode(result).note

    def describe(self, interest):
        return Phrase("the flag", repr(self.source.key))


# Its storage.
class FlagRaised(Event):
    execution_id: UUID
    key: str
    note: str


def raise_flag(handle, key, note):
    emit(FlagRaised(execution_id=handle.id, key=key, note=note))


# Its call.
class FlagRecord(SubscribeRecord):
    KIND = "flag"


class Flag(Handle):
    _branch = FlagBranch


def flag(ctx, key):
    raised = FlagRaised.where(execution_id=ctx.execution_id, key=key)
    return ctx._subscribe(key, FlagRecord, raised, Flag)


@task
def racer(ctx):
    return ctx.wait_for_any("race", stop=flag(ctx, "stop"), decided=Decided, timeout="1h")


def test_it_wins_and_loses_beside_the_other_kinds(durable):
    raised, late = racer.start_many([(), ()])
    durable.drain()
    raise_flag(raised, "stop", "enough")
    durable.advance("2h", replay_each_step=True)

    assert (raised.result(), late.result()) == (Winner("stop", "enough"), TimedOut())


def test_the_kit_and_the_admin_describe_it(durable, admin_client):
    handle = racer.start()
    durable.drain()
    assert durable.waiting_for(handle)[0].description == "the flag 'stop'"

    raise_flag(handle, "stop", "enough")
    durable.drain()
    assert durable.history(handle)[-1].result == Winner("stop", "enough")
    history = section(admin_client.get(url_of(handle)), "history")
    assert "stop won the flag 'stop'" in history
