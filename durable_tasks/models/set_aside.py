from django.db import models

from durable_tasks.models.base import EngineModel
from durable_tasks.states import Job


class SetAside(EngineModel):
    """An item that a job could not process, and passes over until `retry_at`."""

    job = models.TextField(choices=Job)
    # The id of an event, a subscription, an execution or a schedule, depending on the job.
    item = models.TextField()
    reason = models.TextField()
    attempts = models.IntegerField()
    since = models.DateTimeField()
    retry_at = models.DateTimeField()

    class Meta(EngineModel.Meta):
        default_permissions = ()
        indexes = [models.Index(name="durable_set_aside_retry", fields=["retry_at"])]
        constraints = [
            models.UniqueConstraint(name="durable_set_aside_item", fields=["job", "item"])
        ]

    def __str__(self) -> str:
        return f"{self.job} of {self.item}"
