from django.db import models

from durable_tasks.models.base import EngineModel


class PostponedDelivery(EngineModel):
    """An event or an end that dispatch has matched, and left to be copied later.

    It has no foreign keys, since it is written without the execution's lock.
    """

    subscription_id = models.BigIntegerField()
    execution_id = models.UUIDField()
    # Null for the end of the subscription's target.
    event_id = models.BigIntegerField(null=True)
    sequence = models.BigIntegerField(null=True)
    # In bytes.
    size = models.BigIntegerField()

    class Meta(EngineModel.Meta):
        default_permissions = ()
        verbose_name_plural = "postponed deliveries"
        indexes = [
            models.Index(name="durable_postponed_line", fields=["subscription_id", "id"]),
            models.Index(name="durable_postponed_size", fields=["size", "id"]),
            models.Index(name="durable_postponed_event", fields=["event_id"]),
        ]

    def __str__(self) -> str:
        return f"delivery to {self.execution_id}"
