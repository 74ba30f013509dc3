"""Where a step's plain functions run, such as a `def` tool."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import Context
from functools import partial
from typing import Any, TypeVar

from asgiref.sync import sync_to_async

T = TypeVar("T")


class StepThread(Executor):
    """The one that the step's async ORM calls use. Nothing would close connections on anyio's."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if isinstance(getattr(fn, "__self__", None), Context):
            # asgiref copies the context itself, and only its copy shows Django's language.
            fn, args = args[0], args[1:]
        call = sync_to_async(partial(fn, *args, **kwargs))
        return asyncio.run_coroutine_threadsafe(call(), asyncio.get_running_loop())
