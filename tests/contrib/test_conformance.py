"""pydantic-ai's own suite for durable engines.

Its MCP case skips itself unless `fastmcp` is installed. One other is left out, below.
"""

import anyio
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from durable_tasks import PermanentError, Retry
from durable_tasks.contrib.pydantic_ai import DurableTasksDurability
from tests.contrib.agents import calls, forget_after


class Engine:
    name = "django-durable-tasks"

    def __init__(self, durable, start):
        self.stream = "default"
        self._durable, self._start = durable, start

    def durability(self):
        config = {"retry": Retry(attempts=1)}
        return DurableTasksDurability(stream=self.stream, step_config=config)

    @sync_to_async
    def run(self, agent, prompt):
        async def body(ctx):
            try:
                self._output = (await agent.run(prompt)).output
            except Exception as error:
                self._output = error
            raise PermanentError("so that retry() replays it")

        self._prefix, self._handle = f"{agent.name}__", self._start(body)
        return self._drain()

    @sync_to_async
    def recover(self, run, *, after=None):
        if after is not None:
            last = self._steps().filter(status="succeeded")[after - 1]
            forget_after(self._handle, calls(self._handle).filter(id__lte=last.id).count())
        self._handle.retry()
        return self._drain()

    def _steps(self):
        return calls(self._handle).filter(kind="step")

    def _drain(self):
        self._output = None
        self._durable.drain()
        names = {"succeeded": [], "failed": []}
        for step in self._steps():
            names[step.status].append(step.key.removeprefix(self._prefix))
        id_ = str(self._handle.id)
        return EngineRun(id_, self._output, units=names["succeeded"], failed=names["failed"])


class Suite(DurableEngineSuite):
    # Under `async_to_sync` in place of anyio's plugin, so that the kit has the test's connection.
    pytestmark = []


class TestConformance(Suite):
    @pytest.fixture
    def engine(self, durable, start):
        return Engine(durable, start)

    def test_case(self, case_name, engine, tmp_path):
        async_to_sync(super().test_case)(case_name, engine, True, dict, tmp_path)

    def test_scenario(self, scenario_name, engine, tmp_path):
        async_to_sync(super().test_scenario)(scenario_name, engine, True, dict, tmp_path)

    @pytest.mark.skip("Its hook calls anyio.move_on_after(0.5) in the body, which has no clock.")
    def test_concurrent_units_keep_their_results(self):
        pass

    def test_concurrent_units_keep_their_results_once_the_timer_has_run_out(
        self, engine, monkeypatch
    ):
        """That timer always does run out on the first run, so the steps start in the same order."""

        def run_out(seconds):
            scope = anyio.CancelScope()
            scope.cancel()
            return scope

        monkeypatch.setattr(anyio, "move_on_after", run_out)
        engine.stream = None
        async_to_sync(super().test_concurrent_units_keep_their_results)(engine)
