"""Pointing the test's own connection at a private server."""

from contextlib import contextmanager

from django.db import connection

from scripts.postgres.cluster import HOST, SUPERUSER


def settings_for(cluster):
    return {
        "HOST": HOST,
        "PORT": cluster.port,
        "NAME": "postgres",
        "USER": SUPERUSER,
        "PASSWORD": cluster.password,
        "OPTIONS": {},
    }


@contextmanager
def connected_to(cluster):
    # Other threads' connections are made from this same dict.
    settings = connection.settings_dict
    before = dict(settings)
    connection.close()
    settings.update(settings_for(cluster))
    try:
        yield
    finally:
        connection.close()
        settings.update(before)
