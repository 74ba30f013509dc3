"""A second set of the engine's tables, at any migration."""

from contextlib import contextmanager

from django.db import connection
from django.db.migrations.executor import MigrationExecutor

APP = "durable_tasks"


def sql(statement, params=None):
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchall() if cursor.description else []


@contextmanager
def scratch_schema():
    """The connection sees an empty schema and no other. Needs real transactions."""
    sql("CREATE SCHEMA scratch; SET search_path = scratch")
    try:
        yield
    finally:
        sql("DROP SCHEMA scratch CASCADE; RESET search_path")


def migration_names():
    graph = MigrationExecutor(connection).loader.graph
    (latest,) = graph.leaf_nodes(APP)
    return [name for app, name in graph.forwards_plan(latest) if app == APP]


def migrate(name):
    MigrationExecutor(connection).migrate([(APP, name)])


def tables():
    return [name for name in connection.introspection.table_names() if name.startswith(APP)]
