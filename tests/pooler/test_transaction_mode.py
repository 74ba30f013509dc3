"""What a pooler changes: sessions are shared, and notifications go astray."""

from contextlib import ExitStack

import psycopg
import pytest
from django.db import connection

from scripts.pgbouncer import pgbouncer
from tests.faults import test_crashes
from tests.faults.helpers import Gate, backend_pid, column
from tests.faults.workflows import assert_tours_succeed
from tests.pooler.plugin import login

POOL_SIZE = 3
SESSION_STATE = """
SELECT name FROM pg_prepared_statements
UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
    AND name <> 'application_name'
UNION ALL SELECT 'an advisory lock' FROM pg_locks
    WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


@pytest.fixture
def stock_pooler(server, transactional_db):
    """As PgBouncer comes: it resets nothing, and tends to give a client the same session."""
    with pgbouncer(server, {"default_pool_size": POOL_SIZE}) as pooler:
        connection.close()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in login(pooler).items():
                patch.setitem(connection.settings_dict, name, value)
            yield pooler
            connection.close()


def left_in_sessions(pooler):
    """Each open transaction holds another of the pool's sessions, so these are all of them."""
    with ExitStack() as stack:
        name = connection.settings_dict["NAME"]
        clients = [
            stack.enter_context(psycopg.connect(dbname=name, **vars(pooler)))
            for _ in range(POOL_SIZE)
        ]
        return [row for client in clients for row in client.execute(SESSION_STATE)]


def test_the_suite_really_goes_through_a_pooler_that_keeps_no_session(transactional_db):
    column("PREPARE forgotten AS SELECT 1")

    assert column("SELECT name FROM pg_prepared_statements") == []
    assert backend_pid() != connection.connection.info.backend_pid


@pytest.mark.parametrize("listen", [False, True])
def test_workflows_run_and_leave_nothing_in_the_shared_sessions(
    stock_pooler, start_worker, settings, listen
):
    settings.DURABLE_TASKS = {"LISTEN": listen}
    worker = start_worker(database=login(stock_pooler), LISTEN=listen)

    assert_tours_succeed()
    worker.terminate()

    assert worker.wait(60) == 0
    assert "will try" not in worker.log
    assert left_in_sessions(stock_pooler) == []


def test_polling_carries_on_where_listening_has_no_effect(start_worker, settings):
    settings.DURABLE_TASKS = {"LISTEN": True}
    # Renewing the LISTEN also makes the worker look, so that must not come in time.
    worker = start_worker(LISTEN=True, LEASE="1h")

    assert_tours_succeed()
    assert "will try" not in worker.log


def test_server_side_binding_works_through_the_pooler(start_worker):
    worker = start_worker(database={"OPTIONS": {"server_side_binding": True}})

    assert_tours_succeed()
    assert "will try" not in worker.log


# The reaper has to find a frozen worker's transactions among everyone's shared sessions.
test_frozen_atomic_step_is_ended_behind_the_pooler = (
    test_crashes.test_worker_frozen_in_an_atomic_step_loses_its_locks_and_its_writes
)
test_frozen_dispatch_is_ended_behind_the_pooler = (
    test_crashes.test_worker_frozen_with_the_dispatch_lock_does_not_stop_the_others
)
