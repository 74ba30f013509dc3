"""A database of our own, on the developer's server or a private one.

The database that DATABASE_URL names is only ever used to create and drop others.
"""

import contextlib
import os
import secrets
from collections.abc import Iterator
from urllib.parse import urlsplit

import psycopg
from psycopg import sql

from scripts.checkout import kept_secret
from scripts.errors import SetupError
from scripts.postgres.binaries import MINIMUM_VERSION
from scripts.postgres.cluster import Cluster
from scripts.postgres.folders import kept_root
from scripts.postgres.temporary import temporary_cluster

FIX = "Correct DATABASE_URL, or unset it to use a private server."


@contextlib.contextmanager
def scratch_database() -> Iterator[str]:
    """The URL of an empty database that is gone after the block."""
    name = f"durable_scratch_{secrets.token_hex(6)}"
    with contextlib.ExitStack() as stack:
        if server := os.environ.get("DATABASE_URL"):
            url = _create(server, name)
            stack.callback(_drop, server, name)
        else:
            url = _create_on_private(stack.enter_context(temporary_cluster()), name)
        yield url


@contextlib.contextmanager
def kept_database() -> Iterator[str]:
    """The URL of this checkout's lasting database. Only one process may be in this block."""
    name = f"durable_example_{kept_secret('checkout-id')[:8]}"
    if server := os.environ.get("DATABASE_URL"):
        yield _create(server, name)
    else:
        with Cluster(kept_root() / "cluster") as cluster:
            yield _create_on_private(cluster, name)


def with_database_name(url: str, name: str) -> str:
    parts = urlsplit(url)
    # A `dbname` parameter would override the path, and lead back to the developer's data.
    query = "&".join(each for each in parts.query.split("&") if not each.startswith("dbname="))
    return f"{parts.scheme}://{parts.netloc}/{name}{'?' if query else ''}{query}"


def _create_on_private(cluster: Cluster, name: str) -> str:
    # They describe some other server: PGSSLMODE=require, say, would lock every client out.
    for variable in [each for each in os.environ if each.startswith("PG")]:
        del os.environ[variable]
    return _create(cluster.url(), name)


def _create(server: str, name: str) -> str:
    statement = sql.SQL("CREATE DATABASE {} TEMPLATE template0 ENCODING 'UTF8'")
    with _connect(server) as connection:
        if not connection.execute("SELECT 1 FROM pg_database WHERE datname = %s", [name]).rowcount:
            try:
                connection.execute(statement.format(sql.Identifier(name)))
            except psycopg.Error as error:
                raise SetupError(
                    f"role {connection.info.user!r} could not create a database: {error}\n"
                    f"It needs CREATEDB on a writable UTF8 server. {FIX}"
                ) from error
    return with_database_name(server, name)


def _drop(server: str, name: str) -> None:
    with _connect(server) as connection:
        connection.execute(
            sql.SQL("DROP DATABASE IF EXISTS {} WITH (FORCE)").format(sql.Identifier(name))
        )


def _connect(server: str) -> psycopg.Connection:
    # Messages never repeat the whole URL, which may hold a password.
    scheme, separator, _ = server.partition("://")
    if not separator or scheme not in ("postgres", "postgresql"):
        found = f"starts with '{scheme}://'" if separator else "is not a URL"
        raise SetupError(
            f"DATABASE_URL {found}; it must look like postgres://user:password@host/name. {FIX}"
        )
    try:
        connection = psycopg.connect(server, autocommit=True, connect_timeout=10)
    except psycopg.ProgrammingError:
        raise SetupError(
            f"DATABASE_URL is malformed; are its special characters percent-encoded? {FIX}"
        ) from None
    except psycopg.OperationalError as error:
        raise SetupError(f"cannot connect to DATABASE_URL: {error}\n{FIX}") from error
    version = connection.info.server_version // 10_000
    if version < MINIMUM_VERSION:
        connection.close()
        raise SetupError(
            f"DATABASE_URL leads to PostgreSQL {version}; {MINIMUM_VERSION} or later is needed. "
            + FIX
        )
    return connection
