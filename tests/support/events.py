"""The events that the tests of waits and of dispatch send."""

from durable_tasks import Event


class Decided(Event):
    approval: int = 1
    by: str = ""


class Replied(Event):
    approval: int = 1
    text: str = ""


class Nudged(Event):
    """Wakes a task that a test has parked."""

    approval: int = 1
