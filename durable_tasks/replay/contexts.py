"""Taking a run's context variables along to another thread."""

from contextlib import suppress
from contextvars import copy_context

from asgiref.sync import _restore_context
from django.core.cache import caches


def move_in() -> None:
    """asgiref shows its locals, such as Django's language, only to the thread that it gave them."""
    _restore_context(copy_context())


def branch_off() -> None:
    """For work that goes on beside the thread that it came from, and must not use its clients."""
    move_in()
    for alias in caches:
        with suppress(AttributeError):
            del caches[alias]
