import socket
import subprocess

import psycopg
import pytest

from scripts.errors import SetupError
from scripts.postgres import Binaries, Cluster, temporary_cluster
from scripts.postgres import cluster as cluster_module
from tests.scripts.helpers import accepts_connections, query


@pytest.fixture(scope="module")
def restartable():
    with temporary_cluster({"work_mem": "7MB"}) as cluster:
        yield cluster


@pytest.fixture
def stopped(restartable):
    restartable.stop()
    return restartable


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("fsync", "on"),
        ("max_connections", "300"),
        ("server_encoding", "UTF8"),
        ("listen_addresses", "127.0.0.1"),
        ("unix_socket_directories", ""),
    ],
)
def test_server_is_durable_roomy_and_local(server, setting, value):
    assert query(server.url(), f"SHOW {setting}") == [value]


def test_server_refuses_a_wrong_password_and_hides_the_right_one(server):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(server.url(), password="wrong")
    assert (server.folder / "password").stat().st_mode & 0o077 == 0


def test_settings_reach_the_server(stopped):
    stopped.start()
    assert query(stopped.url(), "SHOW work_mem") == ["7MB"]


def test_crash_keeps_committed_rows_and_the_url(stopped):
    stopped.start()
    url = stopped.url()
    query(url, "CREATE TABLE kept AS SELECT 7 AS n")

    stopped.crash()

    assert not accepts_connections(url)
    assert "in production" in stopped.run("pg_controldata", stopped.data)
    stopped.start()
    assert query(url, "SELECT n FROM kept") == [7]


def test_stop_is_clean_even_with_a_client_connected(stopped):
    stopped.start()
    client = psycopg.connect(stopped.url())
    stopped.stop()
    client.close()
    assert "shut down" in stopped.run("pg_controldata", stopped.data)


def test_stale_pid_file_neither_blocks_a_start_nor_gets_its_process_killed(stopped):
    options = stopped.account.process_options() | {"stdin": subprocess.PIPE}
    with subprocess.Popen(["cat"], **options) as bystander:
        (stopped.data / "postmaster.pid").write_text(f"{bystander.pid}\n")
        stopped.start()
        assert accepts_connections(stopped.url())
        assert bystander.poll() is None


def test_server_left_running_in_the_folder_is_replaced(stopped):
    stopped.start()
    with Cluster(stopped.folder) as successor:
        assert accepts_connections(successor.url())
        assert not stopped.running


def test_port_taken_at_the_last_moment_is_given_up(stopped, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as rival:
        ports = [rival.getsockname()[1], cluster_module.free_port()]
        monkeypatch.setattr(cluster_module, "free_port", iter(ports).__next__)
        with Cluster(stopped.folder) as cluster:
            assert cluster.port == ports[1]


def test_bad_setting_is_reported_in_the_servers_words(stopped):
    with pytest.raises(SetupError, match="no_such_setting"):
        Cluster(stopped.folder, settings={"no_such_setting": "1"}).start()


def test_data_of_another_major_version_is_refused_with_the_fix(stopped):
    newer = Binaries(stopped.binaries.folder, stopped.binaries.version + 1)
    with pytest.raises(SetupError, match=r"was made by PostgreSQL \d+.*Set POSTGRES_BIN"):
        Cluster(stopped.folder, binaries=newer).start()
