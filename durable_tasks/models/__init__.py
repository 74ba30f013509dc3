"""The engine's tables. They are public for reading; only `storage` writes to them."""

from durable_tasks.models.event import EmittedEvent
from durable_tasks.models.execution import Execution
from durable_tasks.models.failed_attempt import FailedAttempt
from durable_tasks.models.progress import Progress
from durable_tasks.models.step import Step
from durable_tasks.models.subscription import Subscription
from durable_tasks.models.worker import Worker

__all__ = [
    "EmittedEvent",
    "Execution",
    "FailedAttempt",
    "Progress",
    "Step",
    "Subscription",
    "Worker",
]
