from django.db import models

from durable_tasks.models.base import EngineModel
from durable_tasks.models.execution import Execution


class FailedAttempt(EngineModel):
    """One attempt of a step, or of the body, that raised. Replay never reads it."""

    execution = models.ForeignKey(Execution, models.CASCADE, related_name="failed_attempts")
    continuation = models.IntegerField()
    # Both null for the body.
    key = models.TextField(null=True)
    occurrence = models.IntegerField(null=True)
    attempt = models.IntegerField()
    error = models.TextField()
    failed_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"attempt {self.attempt} of {'the body' if self.key is None else repr(self.key)}"
