"""The worker's pure functions, whose cases are too many or too slow for a process each."""

import pytest

from durable_tasks.worker.health import parse_address
from durable_tasks.worker.runs.session_reset import changes_session
from durable_tasks.worker.supervisor.supervisor import restart_delay


@pytest.mark.parametrize(
    ("given", "address"),
    [
        ("8081", ("127.0.0.1", 8081)),
        (8081, ("127.0.0.1", 8081)),
        ("0.0.0.0:8081", ("0.0.0.0", 8081)),
        ("[::1]:8081", ("::1", 8081)),
    ],
)
def test_health_is_on_loopback_unless_an_address_is_given(given, address):
    assert parse_address(given, "--health-port") == address


def test_restart_delay_doubles_up_to_half_a_minute():
    delays = [restart_delay(crashes) for crashes in (1, 2, 3, 4, 8, 100_000)]
    assert delays == [0, 0.5, 1, 2, 30, 30]


@pytest.mark.parametrize(
    ("sql", "changes"),
    [
        ("/* tenant */ set search_path = a", True),
        ("SELECT 1; SET ROLE a", True),
        ("SELECT set_config(%s, %s, false)", True),
        ("SELECT pg_try_advisory_lock(1)", True),
        ("SELECT 1 INTO TEMP a", True),
        ("PRAGMA foreign_keys = OFF", True),
        ("UPDATE a\nSET b = 1", False),
        ("SET  LOCAL a = 1; SET CONSTRAINTS ALL DEFERRED", False),
        ("SELECT set_config('a', %s, true), pg_advisory_xact_lock(1)", False),
    ],
)
def test_a_statement_s_text_tells_whether_it_changes_the_session(sql, changes):
    assert changes_session(sql) is changes
