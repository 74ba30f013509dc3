"""The kit under Django's own test classes."""

from django.db import transaction
from django.test import TestCase, TransactionTestCase

from durable_tasks import Event, Status, TimedOut, UsageError, Winner, aemit, emit, task
from durable_tasks.testing import DurableTestMixin
from tests.app.models import Note
from tests.support.notes import note, notes


class Decided(Event):
    pass


async def post_card():
    await Note.objects.acreate(text="card")


@task
def approval(ctx):
    ctx.step("post", post_card)
    winner = ctx.wait_for_any("race", decision=Decided, timeout="24h")
    ctx.using(atomic=True).step("close", note, winner.key)
    return winner


class Scenarios:
    def test_an_event_wins(self):
        handle = approval.start()
        self.durable.drain(replay_each_step=True)
        assert self.durable.waiting_for(handle) == ["decision"]
        with self.assertRaisesMessage(UsageError, "decision: "):
            handle.result()
        emit(Decided())
        self.durable.drain(replay_each_step=True)

        assert handle.result() == Winner("decision", Decided())
        assert [entry.key for entry in self.durable.history(handle)] == ["post", "race", "close"]

    def test_a_day_passes_with_a_stub_and_a_crash(self):
        post = self.durable.stub_step("post")
        self.durable.crash_after("close")
        handle = approval.start()
        self.durable.advance("24h")

        assert handle.result() == TimedOut()
        assert notes() == ["timeout"]
        post.assert_called_once_with()

    def test_a_rolled_back_start_runs_nothing(self):
        with transaction.atomic():
            approval.start()
            transaction.set_rollback(True)
        self.durable.drain()

        assert notes() == []

    async def test_an_async_method(self):
        decided, ignored = await approval.astart(), await approval.using(delay="1h").astart()
        await self.durable.adrain(replay_each_step=True)
        await aemit(Decided())
        await self.durable.aadvance("25h")

        assert await decided.aresult() == Winner("decision", Decided())
        assert await ignored.aresult() == TimedOut()
        assert await Note.objects.filter(text="card").acount() == 2


class InTestCase(Scenarios, DurableTestMixin, TestCase):
    pass


class InTransactionTestCase(Scenarios, TransactionTestCase, DurableTestMixin):
    pass


class WithClassData(DurableTestMixin, TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.handle = approval.start()

    def setUp(self):
        self.durable.drain()
        assert self.handle.status() == Status.WAITING

    def test_one_test_times_it_out(self):
        self.durable.advance("24h")
        assert self.handle.result() == TimedOut()

    def test_another_cancels_it(self):
        with self.captureOnCommitCallbacks() as callbacks:
            self.handle.cancel()
            self.durable.drain()
        assert self.handle.status() == Status.CANCELLED
        assert callbacks == []
