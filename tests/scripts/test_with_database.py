import signal
import sys
from pathlib import Path

import pytest

from scripts.postgres.temporary import temporary_folder
from tests.scripts.helpers import accepts_connections, query, wait_until

# Prints its URL, runs until its input ends, and uses the database while cleaning up.
COMMAND = """
import os, sys, psycopg
try:
    print(os.environ["DATABASE_URL"], flush=True)
    sys.stdin.read()
finally:
    psycopg.connect(os.environ["DATABASE_URL"]).close()
    print("cleaned up")
sys.exit(7)
"""


@pytest.fixture
def start_run(python, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)

    def start():
        run = python("-m", "scripts.with_database", sys.executable, "-c", COMMAND)
        url = run.stdout.readline().strip()
        assert url, run.stderr.read()
        return run, url, Path(query(url, "SHOW data_directory")[0]).parent

    return start


def test_two_runs_at_once_leave_each_other_alone_and_nothing_behind(start_run):
    first, first_url, first_folder = start_run()
    second, second_url, second_folder = start_run()
    assert accepts_connections(first_url)

    first.communicate()
    assert not accepts_connections(first_url)
    assert accepts_connections(second_url)

    second.communicate()
    assert (first.returncode, second.returncode) == (7, 7)
    assert not first_folder.exists()
    assert not second_folder.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_lets_the_command_clean_up_before_the_server_stops(start_run, number):
    run, url, folder = start_run()

    run.send_signal(number)

    assert run.wait() == 128 + number
    assert run.stdout.read() == "cleaned up\n"
    assert not accepts_connections(url)
    assert not folder.exists()


def test_killed_run_takes_its_processes_along_and_the_next_removes_its_files(start_run):
    run, url, folder = start_run()

    run.kill()

    run.stdout.read()  # Ends when the command does.
    wait_until(lambda: not accepts_connections(url))
    with temporary_folder():
        wait_until(lambda: not folder.exists())


def test_unknown_command_is_named(python, server, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", server.url())
    run = python("-m", "scripts.with_database", "no-such-program")
    assert run.communicate()[1].startswith("error: cannot run 'no-such-program'")
    assert run.returncode == 1
