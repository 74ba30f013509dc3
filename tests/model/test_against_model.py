"""Random workflows meet random histories, on the engine and on a model of its rules."""

from contextlib import ExitStack
from itertools import count

import pytest
from django.db import transaction
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from durable_tasks import RetryRefused, emit
from durable_tasks.models import Subscription
from durable_tasks.testing import Durable
from tests.model import model, workflow
from tests.model.scripts import TOPICS, scripts
from tests.support.engine.by_hand import dispatch_all, pass_time
from tests.values.properties import seeded

# What the workers get done before the next thing happens.
workers = st.sampled_from(["drain", "drain", "replay each step", "dispatch", "nothing"])
events = st.tuples(st.sampled_from(TOPICS), st.sampled_from([None, None, None, "a", "b"]))


class EngineAndModel(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = model.World()
        self.pairs = []
        self.numbers = count()
        self.cleanup = ExitStack()
        self.cleanup.enter_context(transaction.atomic())
        self.cleanup.callback(transaction.set_rollback, True)
        self.durable = self.cleanup.enter_context(Durable())

    def teardown(self):
        self.cleanup.close()

    @initialize(first=scripts(), second=scripts())
    def begin(self, first, second):
        self.start(first, "nothing")
        self.start(second, "drain")

    @precondition(lambda self: len(self.with_status("pending", "waiting")) < 3)
    @rule(script=scripts(), then=workers)
    def start(self, script, then):
        self.pairs.append((workflow.play.start(script), model.Execution(self.world, script)))
        self.work(then)

    @rule(sent=st.lists(events, min_size=1, max_size=3), then=workers)
    def emit(self, sent, then):
        for topic, dedupe_key in sent:
            number = next(self.numbers)
            emit(workflow.Said(topic=topic, number=number), dedupe_key)
            self.world.emit(topic, number, dedupe_key)
        self.work(then)

    @rule(hours=st.integers(1, 2), sent=st.lists(events, max_size=2), then=workers)
    def move_the_clock(self, hours, sent, then):
        pass_time(hours * workflow.HOUR)
        self.world.hour += hours
        self.emit(sent, then)

    @precondition(lambda self: self.world.hour)
    @rule(data=st.data(), force=st.sampled_from([False, False, False, True]), then=workers)
    def cancel(self, data, force, then):
        handle, expected = self.pairs[data.draw(st.integers(0, len(self.pairs) - 1))]
        assert handle.cancel(force=force) == expected.cancel(force)
        self.work(then)

    @precondition(lambda self: self.with_status("failed"))
    @rule(then=workers)
    def retry(self, then):
        for handle, expected in self.with_status("failed"):
            handle.retry()
            expected.retry()
            with pytest.raises(RetryRefused):
                handle.retry()
        self.work(then)

    def with_status(self, *statuses):
        return [pair for pair in self.pairs if pair[1].status in statuses]

    def work(self, how):
        if how == "dispatch":
            dispatch_all()
        elif how != "nothing":
            self.durable.drain(replay_each_step=how != "drain")
            self.compare()

    def compare(self):
        subscribers = list(Subscription.objects.values_list("execution_id", flat=True))
        for handle, expected in self.pairs:
            expected.run()
            assert workflow.outcomes.get(handle.id, []) == expected.outcomes
            assert handle.status() == expected.status
            assert subscribers.count(handle.id) == expected.subscriptions()


def test_the_engine_agrees_with_a_model_of_its_rules(db):
    budget = settings(
        seeded,
        max_examples=25,
        stateful_step_count=20,
        suppress_health_check=list(HealthCheck),
        # Shrinking takes longer than a test may run. Add Phase.shrink to study a failure.
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(EngineAndModel, settings=budget)
