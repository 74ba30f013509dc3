import logging
from collections.abc import MutableMapping
from typing import Any

from durable_tasks.replay.journal import Journal


class ReplayLogger(logging.LoggerAdapter[logging.Logger]):
    """Silent while the body replays calls that are already recorded."""

    def __init__(self, module: str, journal: Journal) -> None:
        claim = journal.claim
        extra = {"execution_id": claim.execution_id, "task_name": claim.task_name}
        super().__init__(logging.getLogger(module), extra)
        self._journal = journal

    def isEnabledFor(self, level: int) -> bool:
        journal = self._journal
        return not journal.replaying and not journal.stopped and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}
