"""The replay core by itself. These tests have no database, so any I/O would fail them."""

import json
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

from durable_tasks import Cancelled, ReplayMismatch, Retry, Winner
from durable_tasks.protocol.branches import KINDS, Branch, BranchResult, TimerBranch
from durable_tasks.protocol.claim import Claim
from durable_tasks.protocol.commands import BackOff, DeliverCancel, Register, Reply
from durable_tasks.protocol.parts import Address, to_json
from durable_tasks.protocol.records import RaceRecord, SleepRecord, StepRecord, from_row
from durable_tasks.replay.core.replay import Replay
from durable_tasks.replay.core.steps import Attempt, Policy, StepCall
from durable_tasks.replay.core.waits import WaitCall
from durable_tasks.states import Kind, Outcome

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def replay_of(history=()):
    fields = (uuid4(), "task", "default", "", NOW, 1, 0, 0, None, "", None, None, None, None)
    return Replay(Claim(*fields, False, None, True, True, NOW, 1, 0, dict(history)))


def start_step(replay, key, *args):
    call = StepCall(replay.next_address(key), Policy(Retry()), pytest.fail, args, {})
    replay.start(call)
    return call


def test_calls_that_are_started_together_can_end_in_any_order_and_replay_the_same():
    replay, history = replay_of(), {}
    calls = [start_step(replay, "fetch", number) for number in range(3)]
    for id_, call in enumerate(reversed(calls), 1):
        attempt = replay.next_command(call)
        assert isinstance(attempt, Attempt)
        history[call.address] = attempt.returned(call.args[0] * 10, 0).record._replace(id=id_)
        replay.accept(call, history[call.address])
    assert [replay.result(call) for call in calls] == [0, 10, 20]

    replay = replay_of(history)
    calls = [start_step(replay, "fetch", number) for number in range(3)]
    assert [(call.command, replay.result(call)) for call in calls] == [
        (None, 0),
        (None, 10),
        (None, 20),
    ]


def test_a_wait_that_stays_open_does_not_stop_the_run():
    replay = replay_of()
    timer = TimerBranch("soon", Address("timer", 1), fires_at=NOW)
    race = WaitCall(replay.next_address("race"), RaceRecord, [timer], None)
    replay.start(race)
    command = replay.next_command(race)
    assert isinstance(command, Register) and not command.suspends

    replay.accept(race, RaceRecord.of(Outcome.OPEN))
    assert not race.is_done and not replay.stopped
    assert isinstance(replay.next_command(start_step(replay, "meanwhile")), Attempt)

    won = BranchResult("soon", str(NOW), None, None, None)
    replay.accept(race, RaceRecord.of(Outcome.SUCCEEDED, results=[won]))
    assert replay.result(race) == Winner("soon", NOW)


def test_a_cancel_that_refuses_a_command_is_recorded_before_it_is_raised():
    replay = replay_of()
    sleep = WaitCall(replay.next_address("nap"), SleepRecord, [], timedelta(hours=1))
    replay.start(sleep)
    assert replay.next_command(sleep).cancellable
    replay.accept(sleep, Reply.CANCEL)

    command = replay.next_command(sleep)
    assert isinstance(command, DeliverCancel)
    replay.accept(sleep, command.record)
    with pytest.raises(Cancelled):
        replay.result(sleep)


def test_no_cancel_can_refuse_the_command_that_ends_a_run():
    backing_off = StepRecord.new(id=1, status=Outcome.OPEN, deadline=NOW + timedelta(hours=1))
    replay = replay_of({Address("step", 1): backing_off})
    command = replay.next_command(start_step(replay, "step"))
    assert isinstance(command, BackOff) and not command.cancellable


def test_another_kind_of_call_under_a_recorded_key_is_a_mismatch():
    replay = replay_of({Address("key", 1): SleepRecord.new(id=1)})
    with pytest.raises(ReplayMismatch, match="recorded as a sleep"):
        start_step(replay, "key")


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_of_record_has_a_class_of_its_own(kind):
    assert type(from_row([1, kind.value, "succeeded", *[None] * 8])).KIND is kind


@pytest.mark.parametrize("kind", KINDS.values())
def test_every_kind_of_branch_is_read_back_as_it_was_stored(kind):
    branch = kind("name", Address("key", 2, "branch"), subscribed_at=NOW)
    assert Branch.load(json.loads(to_json(branch.dump()))) == branch
