from django.db import models

from durable_tasks.models.base import EngineModel


class Confirmation(EngineModel):
    """A confirmation of the admin that has been used. Its key lets only one request act."""

    id = models.UUIDField(primary_key=True)
    used_at = models.DateTimeField()
    # A keyed digest of what the form held.
    inputs = models.TextField()
    # What that request told the person. Null until it is done.
    report = models.TextField(null=True)

    class Meta(EngineModel.Meta):
        default_permissions = ()

    def __str__(self) -> str:
        return f"confirmation {self.id}"
