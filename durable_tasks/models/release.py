from django.db import models

from durable_tasks.models.base import EngineModel


class Release(EngineModel):
    """A version of the project's tasks. The order of these settles whose triggers count."""

    digest = models.TextField(primary_key=True)
    # Of each task's code, by its name.
    fingerprints = models.JSONField()
    # When it was first seen.
    ranked_at = models.DateTimeField()
    seen_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.digest


class TaskCode(EngineModel):
    """Tells when a task's code has changed. No execution is ever tied to a version of it."""

    task_name = models.TextField(primary_key=True)
    fingerprint = models.TextField()
    # While its waiting races are being replayed: the subscription id that this has got down to.
    refresh_below = models.BigIntegerField(null=True)
    # Then the same among the executions that have a timer. No time means from the top.
    refresh_timer_at = models.DateTimeField(null=True)
    refresh_timer_id = models.UUIDField(null=True)
    # The ids of the executions that were locked when their turn came.
    refresh_skipped = models.JSONField(null=True)

    def __str__(self) -> str:
        return self.task_name
