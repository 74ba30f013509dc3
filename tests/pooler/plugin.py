"""A pytest plugin that sends every test, and every worker that it starts, through PgBouncer."""

import pytest
from django.db import connection

from scripts.pgbouncer import pgbouncer

# Whatever a session keeps from one transaction to the next is lost every time, not by chance.
FORGETFUL = {"server_reset_query_always": 1, "server_round_robin": 1, "default_pool_size": 30}


def login(pooler):
    return {
        "HOST": pooler.host,
        "PORT": pooler.port,
        "USER": pooler.user,
        "PASSWORD": pooler.password,
        "OPTIONS": {},
    }


@pytest.fixture(scope="session")
def server(django_db_setup, django_db_blocker):
    """PostgreSQL itself, with the defaults that its URL left out filled in."""
    with django_db_blocker.unblock():
        connection.ensure_connection()
        info = connection.connection.info
        found = {name: getattr(info, name) for name in ("host", "port", "user", "password")}
        connection.close()
    return found


@pytest.fixture(scope="session", autouse=True)
def pooler(server):
    with pgbouncer(server, FORGETFUL) as pooler, pytest.MonkeyPatch.context() as patch:
        for name, value in login(pooler).items():
            patch.setitem(connection.settings_dict, name, value)
        yield pooler
        connection.close()


@pytest.fixture(autouse=True)
def pooled_workers(pooler, settings, monkeypatch):
    from tests.support.processes import WorkerProcess  # It needs the apps to be loaded.

    settings.DURABLE_TASKS = {"LISTEN": False}
    start_directly, started = WorkerProcess.__init__, []

    def start(process, flags, log_path, imports, settings, database):
        engine = {"LISTEN": False, "POLL_INTERVAL": "50ms", **settings["DURABLE_TASKS"]}
        settings = settings | {"DURABLE_TASKS": engine}
        start_directly(process, flags, log_path, imports, settings, login(pooler) | database)
        started.append(process)

    monkeypatch.setattr(WorkerProcess, "__init__", start)
    yield
    # A worker retries after these, so the test itself may well have passed.
    for process in started:
        assert "prepared statement" not in process.log
