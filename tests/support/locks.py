"""Holding an execution's row from another connection."""

from contextlib import contextmanager

from durable_tasks.models import Execution


@contextmanager
def locked(other, handle):
    """Nothing of that execution can commit, as if the database were slow."""
    other.begin()
    try:
        other.call(lambda: Execution.objects.select_for_update().get(id=handle.id))
        yield
    finally:
        other.commit()
