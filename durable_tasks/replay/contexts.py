"""Taking a run's context variables along to another thread."""

from collections.abc import Mapping
from contextvars import copy_context
from typing import Any

from asgiref.sync import _restore_context
from django.core.cache import caches


def move_in() -> None:
    """asgiref shows its locals, such as Django's language, only to the thread that it gave them."""
    _restore_context(copy_context())


def cache_clients() -> dict[str, Any]:
    """Those that this thread has made."""
    made = caches._connections  # type: ignore[attr-defined]
    return {alias: caches[alias] for alias in caches if hasattr(made, alias)}


def branch_off(clients: Mapping[str, Any] = {}) -> None:
    """For work that goes on beside the thread that it came from, and must not use its clients."""
    move_in()
    for alias in caches:
        # Set first in any case, since deleting one that is not there costs an exception.
        caches[alias] = clients.get(alias)  # type: ignore[assignment]
        if alias not in clients:
            del caches[alias]
