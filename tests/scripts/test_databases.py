import pytest

from scripts.errors import SetupError
from scripts.postgres import scratch_database
from scripts.postgres.databases import with_database_name
from tests.scripts.helpers import accepts_connections, query

DATABASES = "SELECT datname FROM pg_database ORDER BY 1"
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


@pytest.mark.parametrize("suffix", ["", "?dbname=postgres"])
def test_developers_server_is_left_as_it_was_even_after_a_failure(server, monkeypatch, suffix):
    monkeypatch.setenv("DATABASE_URL", server.url() + suffix)
    before = query(server.url(), DATABASES), query(server.url(), TABLES)

    with pytest.raises(ZeroDivisionError), scratch_database() as url:
        query(url, "CREATE TABLE scribble ()")
        assert len(query(server.url(), DATABASES)) == len(before[0]) + 1
        raise ZeroDivisionError

    assert (query(server.url(), DATABASES), query(server.url(), TABLES)) == before


def test_settings_meant_for_another_server_do_not_reach_a_private_one(monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.setenv("PGSSLMODE", "require")
    with scratch_database() as url:
        assert accepts_connections(url)


def test_role_that_cannot_create_databases_is_told_so(server, monkeypatch):
    query(server.url(), f"CREATE ROLE reader LOGIN PASSWORD '{server.password}'")
    monkeypatch.setenv("DATABASE_URL", server.url().replace("//postgres:", "//reader:"))
    with pytest.raises(SetupError, match=r"(?s)'reader'.*CREATEDB"), scratch_database():
        pass


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("postgres://", "mysql://", "starts with 'mysql://'"),
        ("postgres://", "", "is not a URL"),
        ("@", "%zz@", "percent-encoded"),
        ("@", "x@", "cannot connect"),
    ],
)
def test_bad_url_is_explained_without_its_password(server, monkeypatch, old, new, complaint):
    monkeypatch.setenv("DATABASE_URL", server.url().replace(old, new))
    with pytest.raises(SetupError, match=complaint) as caught, scratch_database():
        pass
    assert server.password not in str(caught.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgres:///shop", "postgres:///new"),
        ("postgresql://u:p%2F@db:5433", "postgresql://u:p%2F@db:5433/new"),
        ("postgres:///?host=/run/pg&dbname=shop", "postgres:///new?host=/run/pg"),
    ],
)
def test_only_the_database_name_changes_in_a_url(url, expected):
    assert with_database_name(url, "new") == expected
