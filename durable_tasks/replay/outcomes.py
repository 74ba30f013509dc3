"""What waits return, under the path that stored values name them by."""

from durable_tasks.protocol.outcomes import Finished, TimedOut, Winner

__all__ = ["Finished", "TimedOut", "Winner"]
