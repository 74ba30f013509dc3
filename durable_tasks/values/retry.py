"""The retry policy: whether a failed attempt is followed by another, and when."""

import math
import random
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from durable_tasks.exceptions import (
    InvalidValue,
    PermanentError,
    RetryAfter,
    SerializationError,
    UsageError,
)
from durable_tasks.parsing import show
from durable_tasks.values.durations import Duration, to_timedelta
from durable_tasks.values.raised import members

_HOPELESS = (PermanentError, UsageError, SerializationError)
_DEFAULT_MAX_DELAY = timedelta(hours=1)
# Has no state to share with a task that seeds `random`, or with a forked worker.
_random = random.SystemRandom()


@dataclass(frozen=True, slots=True, init=False)
class Retry:
    """Up to `attempts` tries. The pause starts at `delay` and grows by `factor` to `max_delay`.

    Each pause is moved at random by up to the fraction `jitter`, so that tasks that failed
    together do not return together.
    """

    attempts: int
    delay: timedelta
    factor: float
    max_delay: timedelta
    jitter: float
    give_up_on: tuple[type[BaseException], ...]

    def __init__(
        self,
        attempts: int = 5,
        delay: Duration = "5s",
        factor: float = 3,
        max_delay: Duration = _DEFAULT_MAX_DELAY,
        jitter: float = 0.2,
        give_up_on: type[BaseException] | Iterable[type[BaseException]] = (),
    ) -> None:
        if type(attempts) is not int or attempts < 1:
            raise InvalidValue(
                f"attempts={show(attempts)} is not a count. Give an int of 1 or more; "
                "1 means no retry."
            )
        if not _is_number(factor) or not 1 <= factor < math.inf:
            raise InvalidValue(
                f"factor={show(factor)} cannot grow a delay. Give a number of 1 or more; "
                "1 keeps the delay constant."
            )
        if not _is_number(jitter) or not 0 <= jitter <= 1:
            raise InvalidValue(f"jitter={show(jitter)} is not a fraction. Give 0 to 1.")
        delay = to_timedelta(delay, "delay")
        if max_delay is _DEFAULT_MAX_DELAY:
            # `Retry(delay="1d")` means a day: a cap that nobody asked for must not shorten it.
            max_delay = max(delay, _DEFAULT_MAX_DELAY)
        object.__setattr__(self, "attempts", attempts)
        object.__setattr__(self, "delay", delay)
        object.__setattr__(self, "factor", factor)
        object.__setattr__(self, "max_delay", to_timedelta(max_delay, "max_delay"))
        object.__setattr__(self, "jitter", jitter)
        object.__setattr__(self, "give_up_on", _exception_classes(give_up_on))

    def delay_after(self, attempt: int, error: BaseException) -> timedelta | None:
        """The pause after `attempt` (from 1) failed with `error`, or None to give up."""
        raised, hopeless = members(error), _HOPELESS + self.give_up_on
        if attempt >= self.attempts or any(isinstance(each, hopeless) for each in raised):
            return None
        asked = []
        for each in raised:
            if isinstance(each, RetryAfter):
                with suppress(InvalidValue):
                    asked.append(to_timedelta(getattr(each, "delay", None)))
        if asked:
            return max(asked)
        cap = self.max_delay.total_seconds()
        seconds = min(self._uncapped(attempt), cap)
        spread = seconds * self.jitter
        return timedelta(seconds=_random.uniform(seconds - spread, min(seconds + spread, cap)))

    def _uncapped(self, attempt: int) -> float:
        first = self.delay.total_seconds()
        if not first or self.factor == 1:
            return first
        try:
            return first * math.pow(self.factor, attempt - 1)
        except OverflowError:
            return math.inf


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _exception_classes(given: object) -> tuple[type[BaseException], ...]:
    classes = tuple(given) if isinstance(given, Iterable) else (given,)
    checked = tuple(c for c in classes if isinstance(c, type) and issubclass(c, BaseException))
    if len(checked) < len(classes):
        raise InvalidValue(
            f"give_up_on={show(given)} holds something other than exception classes. "
            "Write it like (ValueError, KeyError)."
        )
    return checked
