"""Raw SQL on this thread's connection."""

from django.db import connection


def query(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params or None)
        return cursor.fetchall() if cursor.description is not None else []


def value(sql, *params):
    return query(sql, *params)[0][0]
