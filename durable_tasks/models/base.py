from typing import TypeVar

from django.db import models

from durable_tasks import conf

M = TypeVar("M", bound=models.Model)


class EngineQuerySet(models.QuerySet[M]):
    """Reads from the `DATABASE` alias, whatever the project's routers say."""

    @property
    def db(self) -> str:
        return getattr(self, "_db", None) or conf.get().database


class EngineModel(models.Model):
    objects = EngineQuerySet.as_manager()

    class Meta:
        abstract = True
        base_manager_name = "objects"
