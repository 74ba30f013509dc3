"""These tests break their database, so they have a server of their own."""

import socket

import pytest
from django.core.management import call_command

from scripts.postgres import temporary_cluster
from tests.faults.helpers import Gate
from tests.faults.servers import connected_to, settings_for
from tests.support.proxy import Proxy


@pytest.fixture(scope="session")
def cluster(django_db_setup, django_db_blocker):
    # Only the server is crashed here, never the machine, so nothing depends on fsync.
    with temporary_cluster({"fsync": "off"}) as cluster:
        with django_db_blocker.unblock(), connected_to(cluster):
            call_command("migrate", verbosity=0)
        yield cluster


@pytest.fixture(autouse=True)
def own_server(cluster):
    with connected_to(cluster):
        yield


@pytest.fixture
def start_worker(start_worker, cluster):
    """As everywhere, but on this server, or `through` a proxy."""

    def start(*flags, through=cluster, database=None, **options):
        database = settings_for(cluster) | {"PORT": through.port} | (database or {})
        return start_worker(*flags, database=database, **{"POLL_INTERVAL": "100ms", **options})

    return start


@pytest.fixture
def proxy(cluster):
    with Proxy(cluster.port) as proxy:
        yield proxy


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def health_port():
    """Left in TIME_WAIT, so that the system gives it to no one else before the worker binds it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()):
            server.accept()[0].close()
        return server.getsockname()[1]
