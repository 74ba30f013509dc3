from django.db import models

from durable_tasks.models.base import EngineModel


class Numbering(EngineModel):
    """One row, which tells whether the data has been copied since the events were last numbered."""

    # The transaction that wrote the row. In a copy, PostgreSQL's own record of that differs.
    xid = models.BigIntegerField()
    # No stored number of an event was higher then.
    highest = models.BigIntegerField()

    class Meta(EngineModel.Meta):
        default_permissions = ()
        verbose_name_plural = "numbering"

    def __str__(self) -> str:
        return f"numbered up to {self.highest}"
