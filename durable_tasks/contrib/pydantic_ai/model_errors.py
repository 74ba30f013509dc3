"""Takes a model's error from its step to the body, where hooks and fallbacks look at its class.

It must be stored as a failure, or `retry()` would not make the request again. A failure is only
text, so the error's fields travel at the end of its message.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from functools import cache
from typing import Any

from pydantic_ai.durable_exec import JSON_CODEC, model_error_retry_after
from pydantic_ai.exceptions import ModelAPIError
from pydantic_ai.messages import ModelResponse, TextPart

from durable_tasks.contrib.pydantic_ai import internals
from durable_tasks.exceptions import RetryAfter, StepFailed
from durable_tasks.values.errors import MAX_MESSAGE
from durable_tasks.values.retry import Retry

_MARK = "\npydantic-ai: "
# A longer message loses its middle.
_ROOM = MAX_MESSAGE // 2 - 100


@contextmanager
def storing(retry: Retry) -> Iterator[None]:
    """Around a step's function. It also keeps to the pause that a provider asks for."""
    try:
        yield
    except ModelAPIError as error:
        stored = _with_its_fields(error)
        pause = model_error_retry_after(error, maximum=retry.max_delay.total_seconds())
        if pause is not None and not isinstance(error, retry.give_up_on):
            raise RetryAfter(max(pause, 0)) from stored
        raise stored from error.__cause__


def restore(failure: StepFailed) -> Exception:
    """The model's own error, which is a `StepFailed` too. Any other failure is left as it is."""
    _, mark, tail = failure.message.rpartition(_MARK)
    if not mark or not failure.caused_by(ModelAPIError):
        return failure
    try:
        fields, _ = json.JSONDecoder().raw_decode(tail)
        error = internals.decode_model_error(fields["error"])
    except (ValueError, LookupError, TypeError):
        return failure
    if error is None:
        return failure
    if timing := fields.get("timing"):
        internals.mark_attempt_timing(error, JSON_CODEC.load(internals.AttemptTiming, timing))
    if fields.get("has_streamed"):
        # Readers have half an answer, so no other model may add a whole one to it.
        internals.mark_streamed_before_failing(error, ModelResponse([TextPart("")]))
    kind: type = type(error)
    error.__class__ = _also_step_failed(kind)
    error.__dict__ = {**vars(failure), **vars(error)}
    return error


def _with_its_fields(error: ModelAPIError) -> ModelAPIError:
    """A copy, since a model may raise one object many times."""
    with suppress(Exception):
        stored = copy(error)
        for stored.body in (error.body, None):
            if len(tail := json.dumps(_fields(stored, error))) < _ROOM:
                stored.message = error.message + _MARK + tail
                return stored.with_traceback(error.__traceback__)
    return error


def _fields(stored: ModelAPIError, error: ModelAPIError) -> dict[str, Any]:
    encoded = internals.encode_model_error(stored)
    if encoded is None:
        raise TypeError("Only pydantic-ai's own classes can be restored.")
    # They may hold cookies, and the admin shows this text.
    encoded["state"].pop("headers", None)
    return {
        "error": encoded,
        "timing": JSON_CODEC.dump(internals.AttemptTiming | None, internals.attempt_timing(error)),
        "has_streamed": internals.streamed_before_failing(error) is not None,
    }


@cache
def _also_step_failed(kind: type) -> type[ModelAPIError]:
    """Uncaught, it then fails the execution at once, and `retry()` reopens its step."""
    return type(kind.__name__, (kind, StepFailed), {"__module__": kind.__module__})
