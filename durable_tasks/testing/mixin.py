from functools import cached_property
from typing import TYPE_CHECKING
from unittest import TestCase

from durable_tasks.testing.kit import Durable

if TYPE_CHECKING:
    _Base = TestCase
else:
    _Base = object


class DurableTestMixin(_Base):
    """Gives a Django `TestCase` the kit as `self.durable`."""

    # Not made in setUp(), so that it works in any order of bases and without super().setUp().
    @cached_property
    def durable(self) -> Durable:
        kit = self.enterContext(Durable())
        self.addCleanup(kit._script.check_all_reached)
        return kit
