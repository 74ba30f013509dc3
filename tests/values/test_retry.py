from dataclasses import replace
from datetime import timedelta

import pytest

from durable_tasks.exceptions import (
    InvalidFilter,
    InvalidValue,
    PermanentError,
    RetryAfter,
    SerializationError,
)
from durable_tasks.values.retry import Retry

ERROR = OSError()


def test_the_delay_grows_to_its_cap_until_attempts_run_out():
    policy = Retry(jitter=0, max_delay="1m")
    delays = [policy.delay_after(attempt, ERROR) for attempt in range(1, 6)]
    assert delays == [*(timedelta(seconds=s) for s in (5, 15, 45, 60)), None]


def test_jitter_spreads_both_ways_but_never_past_the_cap():
    policy = Retry(attempts=9, delay=100, max_delay=200)
    first = [policy.delay_after(1, ERROR).total_seconds() for _ in range(500)]
    capped = [policy.delay_after(8, ERROR).total_seconds() for _ in range(500)]
    assert 80 <= min(first) < 95 < 105 < max(first) <= 120
    assert 160 <= min(capped) < 190 < max(capped) <= 200


def test_only_an_explicit_cap_shortens_the_first_delay():
    assert Retry(delay="1d", jitter=0).delay_after(2, ERROR) == timedelta(days=1)
    assert Retry(delay="1d", max_delay="1h", jitter=0).delay_after(1, ERROR) == timedelta(hours=1)


@pytest.mark.parametrize(
    ("options", "seconds"), [({}, 3600), ({"delay": 0}, 0), ({"factor": 1}, 5)]
)
def test_a_huge_attempt_number_does_not_overflow(options, seconds):
    policy = Retry(attempts=10**500, jitter=0, **options)
    assert policy.delay_after(10**400, ERROR) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "error", [PermanentError(), InvalidFilter(), SerializationError(), KeyError()], ids=repr
)
def test_hopeless_errors_are_never_retried(error):
    assert Retry(give_up_on=LookupError).delay_after(1, error) is None


def test_retry_after_sets_the_delay_exactly_and_spends_an_attempt():
    assert Retry(attempts=2).delay_after(1, RetryAfter("2h")) == timedelta(hours=2)
    assert Retry(attempts=2).delay_after(2, RetryAfter("2h")) is None


def test_retry_after_with_a_bad_duration_falls_back_on_the_policy():
    assert Retry(jitter=0).delay_after(1, RetryAfter("soon")) == timedelta(seconds=5)


def test_policies_are_values():
    policy = replace(Retry(delay="1m", give_up_on=[KeyError]), attempts=2)
    assert {policy} == {Retry(attempts=2, delay=60, give_up_on=(KeyError,))}


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *[("attempts", value) for value in (0, True, 2.0, None)],
        *[("factor", value) for value in (0.5, float("nan"), float("inf"), "2")],
        *[("jitter", value) for value in (-0.1, 1.1, True)],
        *[("give_up_on", value) for value in ("KeyError", KeyError(), (int,), None)],
        ("delay", "soon"),
        ("max_delay", -1),
    ],
)
def test_a_bad_option_is_refused_at_construction(option, value):
    with pytest.raises(InvalidValue, match=f"^{option}="):
        Retry(**{option: value})
