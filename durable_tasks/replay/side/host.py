"""What a run needs from its surroundings once its calls overlap."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from typing import Any

from durable_tasks.client.step_info import StepInfo
from durable_tasks.protocol.commands import Command, Reply
from durable_tasks.protocol.records import Record

OnReply = Callable[[Record | Reply], None]
Job = Callable[[], None]


class Host(ABC):
    """Only `idle` may block, and nothing may call back before it has returned."""

    @abstractmethod
    def post(self, command: Command, on_reply: OnReply) -> None:
        """Commit it soon."""

    @abstractmethod
    def on_a_thread(self, job: Job) -> None:
        """Run an attempt of a plain step, on a thread that is not the body's."""

    def in_the_body_s_place(self, job: Job) -> None:
        """The same for one that a plain body waits for, which must not queue behind others."""
        self.on_a_thread(job)

    @abstractmethod
    def errands(self, around: Callable[[], AbstractContextManager[None]]) -> Executor:
        """Where one async attempt's `sync_to_async` calls go. A thread makes them in `around()`."""

    @abstractmethod
    def call_later(self, seconds: float, job: Job) -> None: ...

    @abstractmethod
    def wake(self) -> None:
        """There may be something for the body. Any thread may say so."""

    @abstractmethod
    def idle(self) -> None:
        """Wait on the body's thread until `wake` has been called."""

    def await_step(self, step: StepInfo, awaitable: Awaitable[Any]) -> Awaitable[Any]:
        return awaitable
