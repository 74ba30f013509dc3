"""What stops the engine is said before it runs, and at the call for whoever skips the checks."""

import pytest
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.db import connection, connections
from django.db.migrations.recorder import MigrationRecorder
from django.db.utils import ConnectionHandler

from durable_tasks import Event, emit, task


class Checked(Event):
    pass


@task
def checked(ctx):
    pass


each_client_call = pytest.mark.parametrize(
    "call", [checked.start, lambda: emit(Checked())], ids=["start", "emit"]
)


def errors(**options):
    found = checks.run_checks(**options)
    return {e.id: f"{e.msg} {e.hint}" for e in found if e.id.startswith("durable_tasks.")}


@pytest.fixture
def sqlite():
    original = connections["default"]
    settings = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
    connections["default"] = ConnectionHandler(settings)["default"]
    yield
    connections["default"] = original


def test_a_sound_project_passes(db):
    assert errors(databases=["default"]) == {}


def test_the_ordinary_checks_need_no_database():
    assert errors() == {}


def test_the_migrations_match_the_models(db):
    call_command("makemigrations", "durable_tasks", check=True, dry_run=True, verbosity=0)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"POLL_INTERVALL": "1s"}, "Did you mean 'POLL_INTERVAL'"),
        ({"LEASE": "soon"}, "DURABLE_TASKS['LEASE']='soon'"),
        ({"DATABASE": "other"}, "not in DATABASES"),
        ({"IMPORTS": "shop.jobs"}, "not a list"),
        ([], "not a dict"),
    ],
)
def test_an_unknown_key_or_a_bad_value_fails_a_check(settings, setting, message):
    settings.DURABLE_TASKS = setting

    assert message in errors()["durable_tasks.E001"]


@each_client_call
def test_a_bad_setting_is_named_at_the_call(settings, call):
    settings.DURABLE_TASKS = {"LEASE": "soon"}

    with pytest.raises(ImproperlyConfigured, match="LEASE"):
        call()


def test_a_database_that_is_not_postgresql_fails_a_check(db, sqlite):
    (message,) = errors().values()

    assert "needs PostgreSQL, but the database 'default' is SQLite" in message


@each_client_call
def test_a_database_that_is_not_postgresql_is_named_at_the_call(sqlite, call):
    with pytest.raises(ImproperlyConfigured, match=r"needs PostgreSQL.*SQLite"):
        call()


def test_autocommit_off_fails_a_check(monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "AUTOCOMMIT", False)

    assert "AUTOCOMMIT off" in errors()["durable_tasks.E003"]


def test_a_router_that_keeps_the_tables_out_fails_a_check(settings):
    class Elsewhere:
        def allow_migrate(self, db, app_label, **hints):
            return app_label != "durable_tasks"

    settings.DATABASE_ROUTERS = [Elsewhere()]

    assert "DURABLE_TASKS['DATABASE']" in errors()["durable_tasks.E004"]


def test_a_server_that_is_too_old_fails_a_database_check(db, monkeypatch):
    major = connection.pg_version // 10_000
    monkeypatch.setattr("durable_tasks.checks.OLDEST_POSTGRESQL", major)
    assert errors(databases=["default"]) == {}

    monkeypatch.setattr("durable_tasks.checks.OLDEST_POSTGRESQL", major + 1)

    message = errors(databases=["default"])["durable_tasks.E005"]
    assert f"PostgreSQL {major + 1} or later, not {major}. Upgrade" in message
    assert errors() == {}


@pytest.fixture(params=["LATIN1", "SQL_ASCII"])
def legacy_encoding(request, transactional_db):
    original = connections["default"]
    name = f"{original.settings_dict['NAME']}_legacy"
    with original.cursor() as cursor:
        cursor.execute(
            f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{request.param}' LOCALE 'C'"
        )
    connections["default"] = type(original)(original.settings_dict | {"NAME": name})
    yield request.param
    connections["default"].close()
    connections["default"] = original
    with original.cursor() as cursor:
        cursor.execute(f"DROP DATABASE {name} WITH (FORCE)")


def test_a_database_that_is_not_utf8_fails_a_database_check(legacy_encoding):
    message = errors(databases=["default"])["durable_tasks.E006"]

    assert f"needs a UTF8 database, not {legacy_encoding}." in message


@pytest.fixture
def unmigrated(db):
    """Undone by the rollback of the test's transaction."""
    MigrationRecorder(connection).migration_qs.filter(app="durable_tasks").delete()
    tables = [t for t in connection.introspection.table_names() if t.startswith("durable_tasks_")]
    with connection.cursor() as cursor:
        cursor.execute(f"DROP TABLE {', '.join(tables)} CASCADE")


@each_client_call
def test_missing_migrations_are_named_at_the_call(unmigrated, call):
    with pytest.raises(ImproperlyConfigured, match=r"not applied.*manage\.py migrate"):
        call()


def test_missing_migrations_stop_the_worker_but_not_migrate(unmigrated):
    with pytest.raises(CommandError, match=r"not applied.*0001_initial.*manage\.py migrate"):
        call_command("run_durable_worker", "--burst")

    call_command("migrate", "durable_tasks", skip_checks=False, verbosity=0)
    assert checked.start().created
