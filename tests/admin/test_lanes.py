from datetime import UTC, datetime, timedelta
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from durable_tasks.admin import lanes
from durable_tasks.admin.lanes import Axis
from durable_tasks.insight.execution.branches import BranchView, Held
from durable_tasks.values.previews import Phrase


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def x(text):
    return float(text.removesuffix("%"))


def draw(settled, deadline):
    branches = [
        BranchView("a", Phrase(), "won", since=at(-5), held=Held(at(5), at(5), 1, 1)),
        BranchView("b", Phrase(), "lost", since=at(0), closed_at=at(settled)),
        BranchView("timeout", Phrase(), "lost", since=at(0), due_at=at(deadline)),
    ]
    return lanes.draw(branches, at(0), at(settled), at(10**6), {})


def test_lanes_share_one_scale():
    chart = draw(settled=10, deadline=15)
    a, b, timeout = chart.lanes

    places = [x(place) for place in (a.start, b.start, a.arrival, b.stop, timeout.remaining)]

    assert {round(right - left, 1) for left, right in pairwise(places)} == {24.2}
    assert (chart.began.x, chart.until.x, a.stop) == (b.start, b.stop, a.arrival)
    assert (a.is_cut_off, b.is_cut_off, a.breaks) == (False, True, [])


def test_distant_deadline_goes_beyond_a_break_and_leaves_the_race_room():
    _, b, timeout = draw(settled=10, deadline=86_400).lanes

    (gap,) = timeout.breaks

    assert x(b.stop) - x(b.start) > 50
    assert x(b.stop) < x(gap) < x(timeout.remaining)


@given(st.floats(0, 1e8), st.lists(st.floats(-1e9, 1e9)))
def test_axis_keeps_every_time_in_order_and_in_the_picture(length, offsets):
    moments = sorted(map(at, [0, length, *offsets]))
    axis = Axis.around(at(0), at(length), moments)

    places = [round(axis.x(moment), 6) for moment in moments]

    assert places == sorted(places)
    assert 0 < places[0] <= places[-1] < 100
