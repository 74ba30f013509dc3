from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from django.core import checks

from durable_tasks import Cron, task
from durable_tasks.exceptions import InvalidValue
from durable_tasks.values.cron import due_ticks, next_tick, resolve


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def fired(cron, start, end):
    """The ticks that a worker starts if it looks every ten minutes."""
    cron, now, ticks = resolve(cron), utc(start), []
    due = next_tick(cron, now)
    while (now := now + timedelta(minutes=10)) <= utc(end):
        if due <= now:
            ticks += due_ticks(cron, due, now)
            due = next_tick(cron, now)
    return [f"{tick:%d %H:%M}" for tick in ticks]


NIGHTLY = Cron("30 2 * * *", "Europe/Berlin")


def test_a_time_that_the_clocks_skip_runs_once_as_they_change():
    assert fired(NIGHTLY, "2026-03-28", "2026-03-31") == ["28 01:30", "29 01:00", "30 00:30"]


def test_a_time_that_the_clocks_repeat_runs_once():
    assert fired(NIGHTLY, "2026-10-24", "2026-10-27") == ["24 00:30", "25 00:30", "26 01:30"]


def test_a_worker_that_returns_in_the_repeated_hour_does_not_repeat_the_tick():
    assert next_tick(resolve(NIGHTLY), utc("2026-10-25 01:10")) == utc("2026-10-26 01:30")


@pytest.mark.parametrize("day", ["2026-03-29", "2026-10-25"])
def test_an_hourly_schedule_keeps_its_pace_through_a_clock_change(day):
    ticks = fired(Cron("@hourly", "Europe/Berlin"), day, f"{day} 04:00")
    assert ticks == [f"{day[-2:]} 0{hour}:00" for hour in (1, 2, 3, 4)]


@pytest.mark.parametrize(("month", "last"), [(3, 30), (10, 26)])
def test_catching_up_reaches_back_past_a_clock_change(month, last):
    cron = resolve(Cron("30 2 * * *", "Europe/Berlin", catch_up=4))
    first = next_tick(cron, datetime(2026, month, 1, tzinfo=UTC))

    ticks = due_ticks(cron, first, datetime(2026, month, last, 12, tzinfo=UTC))

    assert [tick.day for tick in ticks] == [last - 3, last - 2, last - 1, last]


@pytest.mark.parametrize(
    ("catch_up", "now", "hours"),
    [
        (0, "05:00:30", [5]),
        (0, "05:02", []),
        (1, "05:30", [5]),
        (3, "05:00", [3, 4, 5]),
        (99, "05:30", [1, 2, 3, 4, 5]),
    ],
)
def test_the_latest_missed_ticks_run(catch_up, now, hours):
    cron = resolve(Cron("@hourly", catch_up=catch_up))
    ticks = due_ticks(cron, utc("2026-01-01 01:00"), utc(f"2026-01-01 {now}"))
    assert [tick.hour for tick in ticks] == hours


def test_six_fields_tick_once_each_night_across_both_clock_changes():
    nightly = Cron("0 30 2 * * *", "Europe/Berlin")
    assert fired(nightly, "2026-03-28", "2026-03-31") == ["28 01:30", "29 01:00", "30 00:30"]
    assert fired(nightly, "2026-10-24", "2026-10-27") == ["24 00:30", "25 00:30", "26 01:30"]


@pytest.mark.parametrize("day", ["2026-03-29", "2026-10-25"])
@pytest.mark.parametrize("catch_up", [1, 3, 9])
def test_six_fields_catch_up_each_night_once_across_a_clock_change(day, catch_up):
    cron = resolve(Cron("15,45 30 2 * * *", "Europe/Berlin", catch_up))
    minutes = [utc(day) - timedelta(days=7)]
    for _ in range(12):
        minutes.append(next_tick(resolve(NIGHTLY), minutes[-1]))
    ticks = [minute + timedelta(seconds=second) for minute in minutes[1:] for second in (15, 45)]

    for now in (
        tick + timedelta(seconds=late) for tick in ticks[:-2] for late in (0, 1, 2400, 3600)
    ):
        assert due_ticks(cron, ticks[0], now) == [t for t in ticks if t <= now][-catch_up:]
        assert next_tick(cron, now) == min(t for t in ticks if t > now)


@pytest.mark.parametrize("day", ["2026-03-29", "2026-10-25"])
def test_a_schedule_in_seconds_keeps_its_pace_through_a_clock_change(day):
    cron = resolve(Cron("*/20 * * * * *", "Europe/Berlin", catch_up=400))
    now = utc(f"{day} 02:10")
    expected = [now - timedelta(seconds=20 * back) for back in reversed(range(400))]
    assert due_ticks(cron, utc(day) - timedelta(days=1), now) == expected


@pytest.mark.parametrize(
    ("weekdays", "days"),
    [
        ("FRI-SUN", "Fri Sat Sun"),
        ("sat-sun", "Sat Sun"),
        ("5-0", "Fri Sat Sun"),
        ("TUE,Fri-Sun", "Tue Fri Sat Sun"),
        ("MON-SUN/2,SAT-SUN", "Mon Wed Fri Sat Sun"),
        ("SUN-SUN", "Sun"),
        ("SUN-TUE", "Mon Tue Sun"),
    ],
)
def test_a_range_of_weekdays_may_end_on_sunday(weekdays, days):
    cron, monday = resolve(Cron(f"0 9 * * {weekdays}", "UTC", 7)), utc("2026-01-05")
    ticks = due_ticks(cron, next_tick(cron, monday), monday + timedelta(days=7))
    assert " ".join(f"{tick:%a}" for tick in ticks) == days
    # Older workers hand what is stored straight to cronsim.
    assert next(CronSim(cron.expr, monday)) == ticks[0]


@pytest.mark.parametrize(
    ("expr", "backward", "fix"),
    [
        ("0 9 * * {}", "FRI-MON", "FRI-SAT,SUN-MON"),
        ("0 9 * * WED,{}", "6-1", "6,0-1"),
        ("0 9 * * {}", "7-2", "0-2"),
        ("0 {} * * *", "22-02", "22-23,0-2"),
        ("0 0 {} * * *", "22-4/3", "22,1,4"),
        ("0 9 1 {} *", "nov-feb", "NOV-DEC,JAN-FEB"),
    ],
)
def test_a_range_that_runs_backwards_is_refused_with_its_fix(expr, backward, fix):
    with pytest.raises(InvalidValue, match=f"runs backwards. Write it as {fix}.$"):
        resolve(expr.format(backward))
    resolve(expr.format(fix))


def test_the_zone_is_the_projects_unless_one_is_given(settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    after = utc("2026-01-01 01:00")

    assert next_tick(resolve("0 9 * * *"), after) == utc("2026-01-02 00:00")
    in_new_york = Cron("0 9 * * *", ZoneInfo("America/New_York"))
    assert next_tick(resolve(in_new_york), after) == utc("2026-01-01 14:00")


@pytest.mark.parametrize(
    ("cron", "complaint"),
    [
        ("61 * * * *", "bad minute"),
        ("* * *", "number of fields"),
        ("", "number of fields"),
        ("0 0 30 2 *", "bad day-of-month"),
        (5, "is not text"),
        (Cron("@daily", "Mars/Olympus"), "not a known zone"),
        (Cron("@daily", catch_up=-1), "catch_up=-1"),
    ],
)
def test_a_bad_schedule_fails_a_system_check(cron, complaint):
    task(name="report", cron=cron)(lambda ctx: None)

    (error,) = [each for each in checks.run_checks() if each.id == "durable_tasks.E007"]

    assert "The task report" in error.msg
    assert complaint in error.msg
