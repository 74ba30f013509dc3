from typing import Any

from django.db import models

from durable_tasks.models.base import EngineModel
from durable_tasks.models.execution import Execution

# The rows outlast a pruned execution for a moment, since they can be too many for one transaction.
_OF_EXECUTION: dict[str, Any] = {"db_constraint": False, "db_index": False}


class StreamHead(EngineModel):
    """Where an execution's streams end. It is apart so that writing never updates that row."""

    execution = models.OneToOneField(
        Execution, models.CASCADE, primary_key=True, related_name="stream_head", **_OF_EXECUTION
    )
    position = models.BigIntegerField()
    # The last continuation that wrote, and how many bytes.
    continuation = models.IntegerField()
    size = models.BigIntegerField()
    # How many items of which claim are stored, so that a repeated commit stores none twice.
    claim = models.BigIntegerField()
    items = models.BigIntegerField()
    created_at = models.DateTimeField()

    class Meta(EngineModel.Meta):
        default_permissions = ()
        indexes = [models.Index(name="durable_streamhead_age", fields=["created_at", "execution"])]

    def __str__(self) -> str:
        return f"streams of {self.pk}"


class StreamBatch(EngineModel):
    """Chunks that a step wrote to a stream, or a retraction. `protocol.streams` lays them out."""

    execution = models.ForeignKey(
        Execution, models.CASCADE, related_name="stream_batches", **_OF_EXECUTION
    )
    stream = models.TextField()
    # Of its last entry.
    position = models.BigIntegerField()
    # 0 for a retraction.
    chunks = models.IntegerField()
    entries = models.TextField()
    size = models.IntegerField()
    written_at = models.DateTimeField()

    # The step, and which of the parts between its checkpoints.
    continuation = models.IntegerField()
    key = models.TextField()
    occurrence = models.IntegerField()
    part = models.IntegerField()
    # Whether a later row retracts these chunks.
    retracted = models.BooleanField()

    class Meta(EngineModel.Meta):
        default_permissions = ()
        verbose_name_plural = "stream batches"
        indexes = [
            models.Index(
                name="durable_streambatch_step",
                fields=["execution", "continuation", "key", "occurrence", "part"],
            )
        ]
        constraints = [
            models.UniqueConstraint(
                name="durable_streambatch_position", fields=["execution", "stream", "position"]
            )
        ]

    def __str__(self) -> str:
        return f"{self.stream!r} up to {self.position}"
