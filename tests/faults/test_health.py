"""`--health-port`."""

import os
import signal

import pytest
from django.db import transaction

from durable_tasks.models import Worker
from tests.faults.helpers import (
    SHORT_LEASE,
    column,
    execution_locked,
    until_health,
    until_workers,
)
from tests.faults.workflows import gated


@pytest.fixture
def healthy_worker(start_worker, health_port):
    def start(*flags, **options):
        worker = start_worker(*flags, "--health-port", str(health_port), **options)
        until_health(health_port, "ok")
        return worker

    return start


def test_health_fails_while_the_database_is_away(healthy_worker, health_port, proxy):
    healthy_worker(through=proxy)
    proxy.refuse()
    proxy.cut()
    until_health(health_port, "the claimer has been failing")
    proxy.refuse(False)
    until_health(health_port, "ok")


def test_health_fails_while_the_heartbeat_is_stale(healthy_worker, health_port):
    healthy_worker(LEASE=SHORT_LEASE)
    with transaction.atomic():
        Worker.objects.select_for_update(no_key=True).get()
        until_health(health_port, "no heartbeat")
    until_health(health_port, "ok")


def test_health_names_the_one_thread_that_fails(healthy_worker, health_port):
    healthy_worker()
    column("ALTER TABLE durable_tasks_emittedevent RENAME TO misplaced")
    try:
        until_health(health_port, "the dispatcher has been failing")
    finally:
        column("ALTER TABLE misplaced RENAME TO durable_tasks_emittedevent")
    until_health(health_port, "ok")


def test_health_fails_while_a_thread_is_stuck(healthy_worker, health_port, gate):
    healthy_worker(LEASE=SHORT_LEASE, patient=True)
    handle = gated.start(str(gate))
    gate.until_reached()
    with execution_locked(handle):
        gate.open()
        until_health(health_port, "the writer has been failing or stuck")
    until_health(health_port, "ok")


def test_supervisor_answers_for_each_of_its_children(healthy_worker, health_port, proxy):
    healthy_worker("--processes", "2", through=proxy, LEASE=SHORT_LEASE)
    first, second = until_workers(2)

    os.kill(first, signal.SIGSTOP)
    until_health(health_port, f"process {first}: it has not answered")
    os.kill(first, signal.SIGCONT)
    until_health(health_port, "ok")

    proxy.refuse()
    proxy.cut()
    until_health(health_port, f"process {second}: the database has taken no heartbeat")
