"""Inside a test's transaction, a step meets the database as it would on a worker."""

import pytest
from django.contrib.auth.models import Group, Permission
from django.db import IntegrityError, close_old_connections, connection, transaction
from django.test.utils import CaptureQueriesContext

from durable_tasks import ExecutionFailed, Retry, Status, task
from tests.app.models import Note
from tests.support.notes import note, notes


def run_step(settle, fn, **options):
    @task(retry=Retry(attempts=1))
    def one_step(ctx):
        return ctx.using(**options).step("step", fn)

    handle = one_step.start()
    settle()
    return handle.result(0)


def test_a_step_goes_on_after_catching_an_integrity_error(settle):
    def create_twice():
        Group.objects.create(name="staff")
        try:
            Group.objects.create(name="staff")
        except IntegrityError:
            return Group.objects.count()

    assert run_step(settle, create_twice) == 1


def test_writes_before_a_database_error_stay(settle):
    def fail_halfway():
        note("first half")
        Note.objects.create(text=None)

    with pytest.raises(ExecutionFailed, match="IntegrityError"):
        run_step(settle, fail_halfway)
    assert notes() == ["first half"]


def test_a_deferred_constraint_fails_in_the_step_that_broke_it(settle):
    with pytest.raises(ExecutionFailed, match="IntegrityError"):
        run_step(settle, lambda: Permission.objects.create(content_type_id=-1).pk)


def test_on_commit_runs_when_the_step_s_own_transaction_commits(settle):
    def work():
        transaction.on_commit(lambda: note("at once"))
        with transaction.atomic(durable=True):
            transaction.on_commit(lambda: note("committed"))
            note("inside")
        with transaction.atomic():
            transaction.on_commit(lambda: note("never"))
            note("rolled back")
            transaction.set_rollback(True)
        note("after")

    run_step(settle, work)

    assert notes() == ["at once", "inside", "committed", "after"]


def test_a_rollback_drops_the_callbacks_of_its_transaction(settle):
    def work():
        with transaction.atomic():
            transaction.on_commit(lambda: note("of the rolled back"))
            transaction.set_rollback(True)
        with transaction.atomic():
            transaction.on_commit(lambda: note("of the committed"))

    run_step(settle, work)

    assert notes() == ["of the committed"]


def test_a_step_may_commit_and_roll_back_by_hand(settle):
    def work():
        transaction.set_autocommit(False)
        note("rolled back")
        transaction.rollback()
        note("committed")
        transaction.commit()
        transaction.set_autocommit(True)

    run_step(settle, work)

    assert notes() == ["committed"]


@pytest.mark.parametrize(
    "by_hand", [transaction.commit, transaction.rollback, lambda: transaction.set_autocommit(True)]
)
def test_an_atomic_step_cannot_end_its_transaction_by_hand(settle, by_hand):
    with pytest.raises(ExecutionFailed, match="forbidden when an 'atomic' block is active"):
        run_step(settle, by_hand, atomic=True)


def test_select_for_update_needs_a_transaction_of_the_step_s_own(settle):
    with pytest.raises(ExecutionFailed, match="TransactionManagementError"):
        run_step(settle, lambda: len(Note.objects.select_for_update()))


def test_a_step_that_leaves_a_transaction_open_fails(settle):
    def forget_to_commit():
        transaction.set_autocommit(False)
        note("lost")

    with pytest.raises(ExecutionFailed, match="left a transaction open"):
        run_step(settle, forget_to_commit)
    assert notes() == []


def test_a_step_may_close_its_connections_iterate_and_choose_its_isolation(settle):
    def work():
        note("a")
        close_old_connections()
        connection.close()
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
            note("b")
        return [row.text for row in Note.objects.order_by("id").iterator(chunk_size=1)]

    assert run_step(settle, work) == ["a", "b"]


def test_set_local_ends_with_the_step_s_own_transaction(settle):
    def work():
        with connection.cursor() as cursor:
            with transaction.atomic():
                cursor.execute("SET LOCAL app.tenant = 'acme'")
            cursor.execute("SELECT current_setting('app.tenant')")
            return cursor.fetchone()[0]

    assert run_step(settle, work) == ""


def test_a_database_error_in_the_body_is_an_ordinary_failure(settle):
    @task(retry=Retry(attempts=1))
    def bad_query(ctx):
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1 / 0")

    handle = bad_query.start()
    settle()

    with pytest.raises(ExecutionFailed, match="division by zero"):
        handle.result(0)


def test_captured_callbacks_are_the_test_s_own(durable, django_capture_on_commit_callbacks):
    @task
    def mails(ctx):
        ctx.step("plain", lambda: transaction.on_commit(lambda: note("plain")))
        ctx.using(atomic=True).step("atomic", lambda: transaction.on_commit(lambda: note("atomic")))

    with django_capture_on_commit_callbacks(execute=True) as callbacks:
        transaction.on_commit(lambda: note("the view's"))
        mails.start()
        durable.drain()

    assert len(callbacks) == 1
    assert notes() == ["plain", "atomic", "the view's"]


def test_a_start_from_a_captured_callback_is_drained(durable, django_capture_on_commit_callbacks):
    @task
    def later(ctx):
        ctx.step("note", note, "ran")

    with django_capture_on_commit_callbacks(execute=True):
        transaction.on_commit(later.start)
    durable.drain()

    assert notes() == ["ran"]


def test_a_step_s_queries_are_counted_without_the_kit_s(durable):
    def count():
        with CaptureQueriesContext(connection) as queries:
            note("one")
        return len(queries)

    assert run_step(durable.drain, count) == 1


def test_the_test_s_transaction_keeps_its_settings(durable):
    @task
    def idle(ctx):
        ctx.sleep("nap", "1d")

    def settings():
        with connection.cursor() as cursor:
            cursor.execute("SHOW ALL")
            return cursor.fetchall()

    before, handle = settings(), idle.start()
    run_step(durable.drain, handle.cancel, timeout="1m")
    run_step(durable.drain, int, timeout="1m", atomic=True)

    assert handle.status() == Status.CANCELLED
    assert settings() == before


def test_the_test_s_transaction_keeps_its_constraint_modes(durable):
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE TABLE seats (early int UNIQUE DEFERRABLE,"
            " late int UNIQUE DEFERRABLE INITIALLY DEFERRED)"
        )
        run_step(durable.drain, lambda: note("x"))

        cursor.execute("INSERT INTO seats (late) VALUES (1), (1); DELETE FROM seats")
        with pytest.raises(IntegrityError), transaction.atomic():
            cursor.execute("INSERT INTO seats (early) VALUES (1), (1)")
