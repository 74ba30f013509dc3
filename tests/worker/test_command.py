"""`run_durable_worker`: what it takes, when a burst ends, and what it logs."""

import threading

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from durable_tasks import Event, PermanentError, Retry, Status, emit, task
from durable_tasks.models import EmittedEvent, Execution, Step, Worker
from tests.app.models import Note
from tests.support.notes import gate, note, notes, until_noted
from tests.support.waiting import until, until_status


class Decided(Event):
    number: int = 0


@task
def noter(ctx, text):
    return ctx.step("note", note, text)


@task
def sleeper(ctx):
    ctx.sleep("nap", "1h")


@task
def listener(ctx):
    decided = ctx.subscribe("decided", Decided)
    ctx.invoke("child", announcer)
    return decided.wait().number


@task
def announcer(ctx):
    ctx.emit("announce", Decided(number=7))


@task
def gated(ctx, name):
    ctx.step("gate", gate, name)


def burst(start_worker, *flags, **settings):
    worker = start_worker("--burst", *flags, **settings)
    assert worker.wait(60) == 0, worker.log
    return worker


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--concurrency", "0"], "--concurrency"),
        (["--concurrency", "many"], "--concurrency"),
        (["--queue", ""], "--queue"),
    ],
)
def test_a_bad_flag_is_refused(db, flags, message):
    with pytest.raises(CommandError, match=message):
        call_command("run_durable_worker", "--burst", *flags)

    assert not Worker.objects.exists()


def test_a_burst_does_all_that_is_due_or_follows_from_it_and_leaves_the_rest(start_worker):
    chain, asleep = listener.start(), sleeper.start()
    delayed = noter.using(delay="1h").start("later")
    noter.start_many((str(number),) for number in range(100))

    burst(start_worker)

    assert chain.result(0) == 7
    assert sorted(notes(), key=int) == [str(number) for number in range(100)]
    assert (asleep.status(), delayed.status()) == (Status.WAITING, Status.PENDING)
    assert not EmittedEvent.objects.filter(state="pending").exists()
    assert not Worker.objects.exists()


def test_a_worker_serves_only_its_queues_and_with_none_given_all(start_worker):
    for queue in ("mail", "money", "default", "reports"):
        noter.using(queue=queue).start(queue)

    burst(start_worker, "--queue", "mail", "--queue", "money")
    assert sorted(notes()) == ["mail", "money"]

    burst(start_worker)
    assert sorted(notes()[2:]) == ["default", "reports"]


def test_a_task_that_only_newer_code_has_is_left_for_a_worker_that_knows_it(start_worker, durable):
    @task(priority=9)
    def brand_new(ctx):
        return ctx.attempt

    unknown, known = brand_new.start(), noter.start("old")

    burst(start_worker)
    assert (unknown.status(), known.status()) == (Status.PENDING, Status.SUCCEEDED)

    durable.drain()
    assert unknown.result() == 1


def test_one_thread_takes_the_highest_priority_first(start_worker):
    for priority in (0, 7, -3, 9, 2):
        noter.using(priority=priority, queue=f"queue {priority % 2}").start(str(priority))

    burst(start_worker, "--concurrency", "1")

    assert notes() == ["9", "7", "2", "0", "-3"]


_meeting = threading.Barrier(3)
_present = set()


@task(retry=Retry(attempts=1))
def attendee(ctx):
    def attend():
        _present.add(threading.get_ident())
        _meeting.wait(30)
        return len(_present)

    return ctx.step("attend", attend)


def test_concurrency_is_how_many_run_at_once(start_worker):
    handles = attendee.start_many([()] * 9)

    burst(start_worker, "--concurrency", "3")

    # Fewer threads would never meet, and more would be counted.
    assert {handle.result(0) for handle in handles} == {3}


def test_sleepers_hold_no_thread_and_no_connection(start_worker):
    sleeper.start_many([()] * 60)
    start_worker("--concurrency", "1")
    until(lambda: Execution.objects.filter(status=Status.WAITING).count() == 60)

    assert noter.start("still served").result(60) == "still served"
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
        assert cursor.fetchone()[0] < 15


@task
def reader(ctx, pk):
    return ctx.step("read", lambda: Note.objects.get(pk=pk).text)


def test_a_start_reaches_workers_only_with_its_transaction_and_stalls_no_one(start_worker, connect):
    start_worker()
    doomed = connect()
    doomed.begin()
    doomed.call(noter.start, "rolled back")

    with transaction.atomic():
        handle = reader.start(Note.objects.create(text="just made").pk)
        other = connect()
        assert other.call(lambda: noter.start("meanwhile").result(50)) == "meanwhile"
    doomed.roll_back()

    assert handle.result(60) == "just made"
    assert "rolled back" not in notes()
    assert Execution.objects.count() == 2


def test_two_workers_share_the_work_and_do_none_of_it_twice(start_worker):
    for name in "ab":
        start_worker("--concurrency", "1")
        gated.start(name)
    until_noted("at a")
    until_noted("at b")
    noter.start_many((str(number),) for number in range(200))
    with transaction.atomic():
        note("open a")
        note("open b")
    until(lambda: not Execution.objects.exclude(status=Status.SUCCEEDED).exists())

    assert sorted(int(text) for text in notes() if text.isdigit()) == list(range(200))


@task(retry=Retry(attempts=2, delay=0))
def eventful(ctx):
    ctx.logger.info("said once")
    ctx.wait_for_any("race", decided=Decided, timeout="1h")
    if ctx.attempt == 1:
        raise KeyError("typo")
    ctx.step("charge", decline)


def decline():
    raise OSError("card\ndeclined")


@task
def hopeless(ctx):
    raise PermanentError("no such order")


def test_each_outcome_gets_one_line_with_the_task_and_the_execution(start_worker):
    handles = [eventful.start(), noter.start("fine"), sleeper.start(), hopeless.start()]
    worker = start_worker()
    until_status(handles[0], Status.WAITING)
    emit(Decided())
    until(lambda: not Execution.objects.filter(status__in=["pending", "running"]).exists())
    until_status(handles[0], Status.FAILED)
    worker.terminate()
    worker.wait(60)

    def said_of(handle):
        prefix = f" {Execution.objects.get(id=handle.id).task_name} {handle.id} "
        lines = [line.partition(prefix) for line in worker.log.splitlines() if prefix in line]
        return [f"{head.split()[-1]} {words}" for head, _, words in lines]

    assert [said_of(handle) for handle in handles] == [
        [
            "INFO waits at 'race' for decided",
            "INFO race 'race' won by decided",
            "WARNING attempt 1 failed: KeyError: 'typo'; next attempt in 0s",
            "WARNING step 'charge', attempt 1, failed: OSError: card declined; next attempt in 0s",
            "WARNING step 'charge', attempt 2, failed: OSError: card declined; "
            "it has no attempts left",
            "ERROR failed: StepFailed: step 'charge' failed with OSError: card declined",
        ],
        ["INFO succeeded"],
        ["INFO sleeps at 'nap' for 1h"],
        ["ERROR failed: PermanentError: no such order"],
    ]
    assert worker.log.count("said once") == 1
    assert ", in decline\n" in worker.log


@task
def mailer(ctx):
    sent = ctx.step("mail", note, f"to {Note.objects.count()} readers")
    ctx.step("steady", str, 1)
    ctx.wait_for_event("decided", Decided)
    return sent


def test_a_step_replayed_with_other_arguments_is_flagged_and_keeps_its_result(start_worker):
    handle, worker = mailer.start(), start_worker()
    until_status(handle, Status.WAITING)
    emit(Decided())

    assert handle.result(60) == "to 0 readers"
    assert [step.key for step in Step.objects.filter(arguments_changed=True)] == ["mail"]
    assert f"{handle.id}: step 'mail' was replayed with other arguments" in worker.log
