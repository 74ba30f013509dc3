"""A failure as it is stored: text only, so reading it needs no exception class."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from traceback import format_exception, format_tb
from typing import Self

MAX_MESSAGE = 10_000
MAX_TRACEBACK = 50_000
_MAX_CLASS_NAME = 1_000


def clean_text(text: str) -> str:
    """Spell out what PostgreSQL cannot store: NUL and lone surrogates."""
    return str.encode(text, "utf-8", "backslashreplace").decode().replace("\0", "\\x00")


@dataclass(frozen=True, slots=True)
class ErrorInfo:
    type: str
    message: str
    traceback: str = ""
    # The class and its bases, for `StepFailed.caused_by`.
    lineage: tuple[str, ...] = ()

    @classmethod
    def of(cls, exc: BaseException) -> Self:
        """Describe any exception, however badly it behaves."""
        kind = type(exc)
        return cls(
            type=_text(lambda: kind.__name__, _MAX_CLASS_NAME) or "Exception",
            message=_text(lambda: str(exc), MAX_MESSAGE, "<its __str__ failed>"),
            traceback=_text(lambda: "".join(format_exception(exc)), MAX_TRACEBACK)
            or _text(lambda: "".join(format_tb(exc.__traceback__)), MAX_TRACEBACK),
            lineage=tuple(_path(base) for base in kind.__mro__),
        )

    def dumps(self) -> str:
        return json.dumps(
            {
                "type": clean_text(self.type),
                "message": clean_text(self.message),
                "traceback": clean_text(self.traceback),
                "lineage": [clean_text(path) for path in self.lineage],
            },
            ensure_ascii=False,
            separators=(",", ":"),
        )

    @classmethod
    def loads(cls, text: str) -> Self:
        data = json.loads(text)
        return cls(
            data["type"], data["message"], data.get("traceback", ""), tuple(data.get("lineage", ()))
        )


def _path(kind: type) -> str:
    return _text(lambda: f"{kind.__module__}.{kind.__qualname__}", _MAX_CLASS_NAME)


def _text(render: Callable[[], str], limit: int, fallback: str = "") -> str:
    try:
        text = clean_text(render())
    except BaseException:  # The user's `__str__` may do anything, even call `sys.exit()`.
        return fallback
    if len(text) <= limit:
        return text
    # Keep both ends: a traceback says where it began first, and what went wrong last.
    half = limit // 2 - 25
    return f"{text[:half]} [{len(text) - 2 * half:,} characters cut] {text[-half:]}"
