"""Test workflows in the test's own thread and transaction: no worker and no sleeping."""

from durable_tasks.testing.kit import Durable
from durable_tasks.testing.mixin import DurableTestMixin

__all__ = ["Durable", "DurableTestMixin"]
