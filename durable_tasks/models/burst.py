from django.db import models

from durable_tasks.models.base import EngineModel
from durable_tasks.models.execution import Execution


class Burst(EngineModel):
    """The latest of a run of debounced starts.

    Callers lock this row rather than the execution's, so their open transactions stall only
    starts with the same key.
    """

    execution = models.OneToOneField(
        Execution, models.CASCADE, primary_key=True, related_name="burst"
    )
    task_name = models.TextField()
    key = models.TextField()
    round = models.IntegerField()
    # Null once they have gone to the execution. The row stays, so that its round is not reused.
    arguments = models.TextField(null=True)
    due_at = models.DateTimeField()
    latest_at = models.DateTimeField(null=True)

    class Meta(EngineModel.Meta):
        constraints = [
            models.UniqueConstraint(name="durable_burst_key", fields=["task_name", "key", "round"])
        ]

    def __str__(self) -> str:
        return f"burst {self.key!r} of {self.task_name}"
