from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from uuid import uuid4

import pytest
from django.core.checks import run_checks

from durable_tasks import ExecutionFailed, Middleware, Retry, Status, UsageError, task
from durable_tasks.models import Execution

tenant = ContextVar("tenant", default=None)


class Tenancy(Middleware):
    def capture(self):
        return {"tenant": tenant.get()} if tenant.get() else {}

    @contextmanager
    def around(self, execution, captured):
        token = tenant.set(captured.get("tenant"))
        try:
            yield
        finally:
            tenant.reset(token)


class CaptureOnce(Middleware):
    """Captures only outside a run, so that a child has nothing but what it inherits."""

    seen = []

    def capture(self):
        return {} if self.seen else {"origin": "request"}

    def around(self, execution, captured):
        self.seen.append((execution.parent_id, captured))
        return nullcontext()


class Swallowing(Middleware):
    def around(self, execution, captured):
        return suppress(BaseException)


class Careless(Middleware):
    def capture(self):
        return None


class Undecorated(Middleware):
    def around(self, execution, captured):
        yield


@pytest.fixture
def install(settings):
    def set_to(name):
        settings.DURABLE_TASKS = {"MIDDLEWARE": [f"{__name__}.{name}"]}

    return set_to


@task
def child(ctx):
    return ctx.step("read", tenant.get)


@task
def parent(ctx):
    ctx.sleep("pause", "1h")
    return tenant.get(), ctx.invoke("child", child)


def test_what_was_captured_reaches_every_run_and_child_with_its_type(durable, install):
    install("Tenancy")
    token = tenant.set(owner := uuid4())
    theirs = parent.start()
    tenant.reset(token)
    nobodys = parent.start()
    durable.advance("1h")

    assert (theirs.result(), nobodys.result()) == ((owner, owner), (None, None))


def test_a_child_inherits_what_capture_does_not_give_it(durable, install):
    install("CaptureOnce")
    handle = parent.start()
    durable.advance("1h")

    assert (handle.id, {"origin": "request"}) in CaptureOnce.seen


def test_middleware_cannot_swallow_a_suspension_or_a_failure(durable, install):
    install("Swallowing")

    @task(retry=Retry(attempts=1))
    def doomed(ctx):
        ctx.sleep("pause", "1h")
        raise KeyError("gone")

    handle = doomed.start()
    durable.drain()
    assert handle.status() == Status.WAITING
    durable.advance("1h")

    with pytest.raises(ExecutionFailed, match="KeyError"):
        handle.result()


def test_a_capture_that_returns_no_dict_starts_nothing(db, install):
    install("Careless")

    with pytest.raises(UsageError, match=r"Careless.capture\(\) returned None"):
        parent.start()
    assert not Execution.objects.exists()


def test_an_around_that_is_no_context_manager_is_named_with_the_fix(durable, install):
    install("Undecorated")
    handle = child.start()
    durable.advance("1h")

    with pytest.raises(ExecutionFailed, match=r"Undecorated.around\(\).*@contextmanager"):
        handle.result()


@pytest.mark.parametrize(("name", "words"), [("Gone", "cannot be imported"), ("child", "subclass")])
def test_a_bad_entry_fails_a_system_check(install, name, words):
    install(name)

    assert [words in error.msg for error in run_checks()] == [True]
