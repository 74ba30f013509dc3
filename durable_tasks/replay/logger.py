import logging
from collections.abc import MutableMapping
from typing import Any

from durable_tasks.replay.core.replay import Replay


class ReplayLogger(logging.LoggerAdapter[logging.Logger]):
    """Silent while the body replays calls that are already recorded."""

    def __init__(self, module: str, replay: Replay) -> None:
        claim = replay.claim
        extra = {"execution_id": claim.execution_id, "task_name": claim.task_name}
        super().__init__(logging.getLogger(module), extra)
        self._replay = replay

    def isEnabledFor(self, level: int) -> bool:
        replay = self._replay
        return not replay.replaying and not replay.stopped and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}
