"""The options of an agent's steps."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypedDict, cast

from pydantic_ai.durable_exec import NON_RETRYABLE_ERRORS
from pydantic_ai.exceptions import ModelQuotaExceededError, ModelRequestRejectedError

from durable_tasks.client.task import check_retry
from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import check_flag, show
from durable_tasks.values.durations import Duration, to_timedelta
from durable_tasks.values.retry import Retry

# Where a tool's metadata holds its own options.
METADATA_KEY = "durable_tasks"

_HOPELESS = (*NON_RETRYABLE_ERRORS, ModelRequestRejectedError, ModelQuotaExceededError)


class StepConfig(TypedDict, total=False):
    """As for `ctx.using()`."""

    retry: Retry
    timeout: Duration
    atomic: bool


def read_config(given: object, name: str) -> StepConfig:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not given.keys() <= StepConfig.__optional_keys__:
        raise InvalidValue(
            f"{name} is {show(given)}. Give a dict with any of 'retry', 'timeout' and 'atomic', "
            "as for ctx.using()."
        )
    if "retry" in given:
        check_retry(given["retry"])
    if "timeout" in given and not to_timedelta(given["timeout"], f"The timeout in {name}"):
        raise InvalidValue(f"The timeout in {name} is zero. Leave it out for no limit.")
    if "atomic" in given:
        check_flag(given["atomic"], "atomic")
    return cast(StepConfig, dict(given))


def giving_up_when_hopeless(retry: Retry) -> Retry:
    """A bad API key or an overlong prompt would fail every attempt alike."""
    return replace(retry, give_up_on=(*retry.give_up_on, *_HOPELESS))
