import uuid
from datetime import timedelta
from importlib import import_module

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.tasks import TaskResultStatus, default_task_backend, signals
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.utils import timezone

import durable_tasks
from durable_tasks.backend import DurableBackend
from durable_tasks.models import Execution
from tests.support.notes import notes
from tests.support.waiting import until

pytestmark = pytest.mark.django_db

DURABLE = "durable_tasks.backend.DurableBackend"
TASKS = {
    "default": {"BACKEND": DURABLE, "QUEUES": ["default", "mail"]},
    "immediate": {"BACKEND": "django.tasks.backends.immediate.ImmediateBackend"},
}


@pytest.fixture(autouse=True)
def jobs(settings):
    patient = {"BACKEND": DURABLE, "OPTIONS": {"RETRY": durable_tasks.Retry(attempts=3)}}
    settings.TASKS = TASKS | {"patient": patient}
    return import_module("tests.backend.jobs")


@pytest.fixture
def sent():
    heard = []

    def hear(signal, sender, task_result, **kwargs):
        heard.append((names[signal], sender, task_result.status))

    names = {
        signals.task_enqueued: "enqueued",
        signals.task_started: "started",
        signals.task_finished: "finished",
    }
    for signal in names:
        signal.connect(hear)
    yield heard
    for signal in names:
        signal.disconnect(hear)


def test_a_result_follows_its_task_from_ready_to_successful(durable, jobs):
    result = jobs.echo.enqueue(1, (2, 3), ctx="c", task={"$model": None})
    assert (result.status, result.attempts, result.errors) == (TaskResultStatus.READY, 0, [])
    assert (result.task, result.backend, result.args) == (jobs.echo, "default", [1, [2, 3]])
    assert result.started_at is result.last_attempted_at is result.finished_at is None
    with pytest.raises(ValueError, match="not finished"):
        _ = result.return_value

    durable.drain()
    result.refresh()

    assert (result.status, result.attempts) == (TaskResultStatus.SUCCESSFUL, 1)
    assert result.return_value == [[1, [2, 3]], {"ctx": "c", "task": {"$model": None}}]
    assert result.enqueued_at <= result.started_at <= result.finished_at
    assert result.last_attempted_at is not None


def test_enqueue_joins_the_callers_transaction(durable, jobs):
    with transaction.atomic():
        lost = jobs.write.enqueue("rolled back")
        transaction.set_rollback(True)
    jobs.write.enqueue("committed")
    durable.drain()

    assert notes() == ["committed"]
    with pytest.raises(TaskResultDoesNotExist):
        lost.refresh()


def test_higher_priorities_run_first(durable, jobs):
    for priority in (-100, 0, 100):
        jobs.write.using(priority=priority).enqueue(str(priority))
    durable.drain()
    assert notes() == ["100", "0", "-100"]


def test_run_after_defers_and_the_result_keeps_the_options(durable, jobs):
    later = timezone.now() + timedelta(hours=1)
    deferred = jobs.write.using(run_after=later, queue_name="mail", priority=3)
    result = deferred.enqueue("later")
    durable.advance("50m")
    assert notes() == []
    durable.advance("20m")

    assert notes() == ["later"]
    assert jobs.write.get_result(result.id).task == deferred
    assert Execution.objects.get().queue == "mail"


def test_a_run_after_in_the_past_runs_at_once(durable, jobs):
    jobs.write.using(run_after=timezone.now() - timedelta(days=1)).enqueue("now")
    durable.drain()
    assert notes() == ["now"]


def test_a_failure_is_final_and_says_what_was_raised(durable, jobs):
    result = jobs.fail.enqueue()
    durable.advance("1h")
    result.refresh()

    assert (result.status, result.attempts, notes()) == (TaskResultStatus.FAILED, 1, ["tried"])
    (error,) = result.errors
    assert error.exception_class is ValueError
    assert "no luck" in error.traceback


def test_the_retry_option_gives_more_attempts_and_the_context_counts_them(durable, jobs):
    result = jobs.introspect.using(backend="patient").enqueue(times=2)
    durable.advance("1h")
    result.refresh()

    assert result.return_value == [3, result.id, "RUNNING"]
    assert (result.backend, result.attempts, len(result.errors)) == ("patient", 3, 2)


def test_async_tasks_and_the_async_calls_work(durable, jobs):
    result = async_to_sync(jobs.double.aenqueue)(21)
    durable.drain()
    assert async_to_sync(jobs.double.aget_result)(result.id).return_value == 42


def test_only_json_goes_in_and_comes_out(durable, jobs):
    with pytest.raises(TypeError):
        jobs.echo.enqueue(timezone.now())
    result = jobs.return_an_object.enqueue()
    durable.drain()
    result.refresh()

    assert Execution.objects.count() == 1
    assert result.errors[0].exception_class is TypeError


def test_a_cancelled_task_has_failed(durable, jobs, sent):
    result = jobs.write.enqueue("never")
    durable_tasks.get_execution(result.id).cancel("not needed")
    durable.drain()
    result.refresh()

    assert (result.status, notes()) == (TaskResultStatus.FAILED, [])
    assert result.errors[0].exception_class is durable_tasks.ExecutionCancelled
    assert [name for name, _, _ in sent] == ["enqueued", "finished"]


@pytest.mark.parametrize(("times", "end"), [(0, "SUCCESSFUL"), (1, "FAILED")])
def test_each_signal_is_sent_once(durable, jobs, sent, times, end):
    jobs.fail.enqueue(times)
    durable.drain(replay_each_step=True)

    assert sent == [
        ("enqueued", DurableBackend, "READY"),
        ("started", DurableBackend, "RUNNING"),
        ("finished", DurableBackend, end),
    ]


def test_only_its_own_results_are_found(jobs):
    @durable_tasks.task
    def workflow(ctx):
        pass

    for id_ in ("nonsense", str(uuid.uuid4()), str(workflow.start().id)):
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(id_)
    with pytest.raises(TaskResultMismatch):
        jobs.write.get_result(jobs.echo.enqueue().id)


def test_an_unknown_queue_is_refused(jobs):
    with pytest.raises(InvalidTask):
        jobs.write.using(queue_name="other")


@pytest.mark.parametrize("options", [{"RETRY": 3}, {"RETRIES": 3}])
def test_a_bad_option_is_refused(options):
    with pytest.raises(ImproperlyConfigured, match="Its one option"):
        DurableBackend("default", {"OPTIONS": options})


@pytest.mark.django_db(transaction=True)
def test_a_worker_process_runs_them(start_worker, jobs):
    results = [
        jobs.double.enqueue(2),
        jobs.introspect.enqueue(),
        jobs.elsewhere.using(backend="default").enqueue(),
    ]
    start_worker(imports=[], settings={"TASKS": TASKS}, IMPORTS=[jobs.__name__])
    until(lambda: not Execution.objects.filter(finished_at=None).exists())

    for result in results:
        result.refresh()
    assert [each.return_value for each in results] == [4, [1, results[1].id, "RUNNING"], "ran"]


@pytest.mark.parametrize(("job", "raised"), [("fail", "ValueError"), ("reject", "Rejected")])
def test_django_logs_a_failure_with_its_exception(durable, jobs, caplog, job, raised):
    result = getattr(jobs, job).enqueue()
    durable.drain()
    result.refresh()

    assert result.status == TaskResultStatus.FAILED
    (record,) = [r for r in caplog.records if (r.name, r.levelname) == ("django.tasks", "ERROR")]
    assert record.exc_info[0].__name__ == raised
    assert f", in {job}\n" in caplog.text


def test_django_logs_a_failure_that_the_task_did_not_raise(durable, jobs, caplog):
    durable.stub_step("run", side_effect=OSError("no disk"))
    jobs.fail.enqueue()
    durable.drain()

    (record,) = [r for r in caplog.records if (r.name, r.levelname) == ("django.tasks", "ERROR")]
    assert record.exc_info[0] is durable_tasks.ExecutionFailed
    assert "OSError: no disk" in caplog.text


def test_a_task_on_a_queue_that_was_removed_still_runs_and_is_read(durable, jobs, settings):
    result = jobs.echo.using(queue_name="mail").enqueue()
    settings.TASKS = TASKS | {"default": {"BACKEND": DURABLE, "QUEUES": ["default"]}}
    durable.drain()
    result.refresh()

    assert result.status == TaskResultStatus.SUCCESSFUL
    assert jobs.echo.get_result(result.id).task.queue_name == "mail"


def test_a_task_of_a_backend_that_was_removed_still_runs(durable, jobs, settings):
    result = jobs.echo.using(backend="patient").enqueue()
    settings.TASKS = TASKS
    durable.drain()
    assert jobs.echo.get_result(result.id).status == TaskResultStatus.SUCCESSFUL
