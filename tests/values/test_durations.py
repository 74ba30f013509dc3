from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from durable_tasks.exceptions import InvalidValue
from durable_tasks.values.durations import humanize, to_moment, to_timedelta
from tests.values.properties import seeded


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *[(0, 0), (1.5, 1.5), (Decimal("2.5"), 2.5), (timedelta(hours=1), 3600), ("30", 30)],
        *[("500ms", 0.5), ("90s", 90), ("1h30m", 5400), ("1.5 h", 5400), ("1H30M", 5400)],
        *[("2 Days", 172_800), ("1w", 604_800), (" 1 hour, and 5 mins ", 3900)],
        *[("PT24H", 86_400), ("P1DT1M", 86_460), ("P2W", 1_209_600), ("pt0.5s", 0.5)],
    ],
)
def test_durations_are_read_as_people_type_them(value, seconds):
    assert to_timedelta(value) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *[(text, "months") for text in ("1 month", "2y", "P1M", "P1Y", "3M")],
        *[(value, "negative") for value in (-1, "-5s", timedelta(microseconds=-1))],
        *[(value, "NaN") for value in (float("nan"), Decimal("sNaN"))],
        *[(value, "1,000 years") for value in (float("inf"), 10**400, timedelta.max, "99999w")],
        *[(value, "not a duration") for value in (True, None, "", "P", "PT", "soon", "1h30")],
        *[(value, "not a duration") for value in ("1,5h", "1h -5m", datetime.now(UTC))],
        ("5 fortnights", "unknown unit 'fortnights'"),
    ],
)
def test_a_bad_duration_is_refused_by_name(value, reason):
    with pytest.raises(InvalidValue, match=f"^timeout=.*{reason}"):
        to_timedelta(value, "timeout")


@seeded
@given(st.text("0123456789.,- hmsdwPTMYand", max_size=10))
def test_any_text_is_a_duration_that_fits_or_an_invalid_value(text):
    try:
        duration = to_timedelta(text)
    except InvalidValue as error:
        assert repr(text) in str(error)
    else:
        assert datetime(2100, 1, 1) + duration >= datetime(2100, 1, 1)


@seeded
@given(
    st.timedeltas(timedelta(0), timedelta(days=365_000))
    | st.timedeltas(timedelta(0), timedelta(seconds=2))
)
def test_a_humanized_duration_reads_back_exactly(duration):
    assert to_timedelta(humanize(duration)) == duration


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0, "0s"),
        (0.25, "250ms"),
        (10, "10s"),
        (5400, "1h 30m"),
        (86_401.5, "1d 1.5s"),
        (-60, "-1m"),
    ],
)
def test_humanize_leaves_out_empty_units(seconds, text):
    assert humanize(timedelta(seconds=seconds)) == text


def test_a_moment_is_a_duration_or_an_aware_datetime():
    past = datetime(2001, 1, 1, tzinfo=UTC)
    assert to_moment(past, "delay") == past
    assert to_moment("1m", "delay") == timedelta(minutes=1)


@pytest.mark.parametrize(
    ("moment", "reason"),
    [(datetime(2030, 1, 1), "naive"), (datetime.max.replace(tzinfo=UTC), "end of the calendar")],
)
def test_a_datetime_that_cannot_be_stored_as_an_instant_is_refused(moment, reason):
    with pytest.raises(InvalidValue, match=f"^delay=.*{reason}"):
        to_moment(moment, "delay")
