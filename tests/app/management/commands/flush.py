"""Django calls `flush` after each test that commits. This one takes its place, to save time."""

from django.core.management.commands import flush
from django.db import connections

# Django's own would empty these two, and then fill them again.
WRITTEN = """
SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
WHERE relname = ANY(%s) AND pg_table_is_visible(oid) AND pg_relation_size(oid) > 0
    AND relname NOT IN ('django_content_type', 'auth_permission')
"""


class Command(flush.Command):
    def handle(self, *, database, **options):
        connection = connections[database]
        with connection.cursor() as cursor:
            cursor.execute(WRITTEN, [connection.introspection.django_table_names()])
            if tables := cursor.fetchone()[0]:
                cursor.execute(f"TRUNCATE {tables} CASCADE")
