from typing import Any, TypeVar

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


class ContainmentIndex(models.Index):
    """A GIN index. Django's own would make every project install `django.contrib.postgres`."""

    def create_sql(self, model: Any, schema_editor: Any, using: str = "", **kwargs: Any) -> Any:
        return super().create_sql(model, schema_editor, using=" USING gin", **kwargs)
