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
    # Here and not in the fixture, so that it is the test that fails, and only if all else passed.
    yield
    if kit := item.stash.get(_KIT, None):
        kit._check_all_reached()
