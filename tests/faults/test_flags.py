"""Flags that cannot work are refused, with the fix."""

import socket

import pytest
from django.core.management import CommandError, call_command

from durable_tasks.models import Worker


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--processes=0", "--processes 0 is too low"),
        ("--processes=many", "invalid int value"),
        ("--concurrency=-1", "--concurrency -1 is too low"),
        ("--shutdown-timeout=soon", "--shutdown-timeout='soon' is not a duration"),
        ("--shutdown-timeout=-5", "--shutdown-timeout='-5' is negative"),
        ("--health-port=0", "is not a port"),
        ("--health-port=65536", "is not a port"),
        ("--health-port=http", "is not a port"),
        ("--health-port=:8081", "is not a port"),
        ("--health-port=::1:8081", r"Write it like .*\[::1\]:8081"),
        ("--reload", "Give one of them"),
    ],
)
def test_bad_value_is_refused_by_name(flag, message):
    with pytest.raises(CommandError, match=message):
        call_command("run_durable_worker", "--burst", flag)


def test_supervisor_is_refused_where_there_is_no_command_line_to_repeat(transactional_db):
    with pytest.raises(CommandError, match="call_command"):
        call_command("run_durable_worker", "--burst", "--processes=2")


def test_health_port_in_use_is_refused_before_the_worker_registers(transactional_db):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(CommandError, match=f"cannot listen on port {port} of 127.0.0.1"):
            call_command("run_durable_worker", "--burst", f"--health-port={port}")
    assert not Worker.objects.exists()
