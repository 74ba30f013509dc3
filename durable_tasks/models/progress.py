from django.db import models

from durable_tasks.models.base import EngineModel
from durable_tasks.models.execution import Execution


class Progress(EngineModel):
    """An execution's merged reports, apart from its row so that reporting never updates that."""

    execution = models.OneToOneField(
        Execution, models.CASCADE, primary_key=True, related_name="progress"
    )
    # A JSON object of each field's stored value.
    fields = models.TextField()
    # Where in the body the latest report was made, so that a replay cannot repeat an older one.
    position = models.TextField()
    reported_at = models.DateTimeField()

    class Meta(EngineModel.Meta):
        verbose_name_plural = "progress"

    def __str__(self) -> str:
        return f"progress of {self.pk}"
