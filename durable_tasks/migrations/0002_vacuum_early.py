"""Vacuum the busy tables long before a fifth of their rows are dead, which is the default.

Their queue indexes are read from the front, where the dead entries gather, so what matters is
how many there are and not their share of a table that may hold millions of ended rows.
"""

from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

TABLES = ["execution", "subscription", "emittedevent"]


def vacuum_early(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    # `migrate` also reaches a project's other databases, which need not be PostgreSQL.
    if editor.connection.vendor == "postgresql":
        for table in TABLES:
            editor.execute(
                f"ALTER TABLE durable_tasks_{table} SET (autovacuum_vacuum_scale_factor = 0.01)"
            )


class Migration(migrations.Migration):
    dependencies = [("durable_tasks", "0001_initial")]

    operations = [
        migrations.RunPython(
            vacuum_early, migrations.RunPython.noop, hints={"model_name": "execution"}
        )
    ]
