"""The `durable` fixture, which pytest finds through an entry point."""

from collections.abc import Generator, Iterator

import pytest

from durable_tasks.testing.kit import Durable

_KIT = pytest.StashKey[Durable]()


@pytest.fixture
def durable(request: pytest.FixtureRequest, db: None) -> Iterator[Durable]:
    """Runs durable tasks inside the test, and moves their clock."""
    with Durable() as kit:
        request.node.stash[_KIT] = kit
        yield kit


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    try:
        yield
        # Not in the fixture, so that it is the test that fails, and only if all else passed.
        if kit := item.stash.get(_KIT, None):
            kit._script.check_all_reached()
    except BaseException:
        # The engine retries what a task raises, so the test's own traceback does not show it.
        if kit := item.stash.get(_KIT, None):
            item.add_report_section("call", "failed attempts", "\n".join(kit._script.failures))
        raise
