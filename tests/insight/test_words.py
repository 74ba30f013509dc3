from datetime import timedelta

import pytest

from durable_tasks.insight.words import roughly


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "under 1ms"), (0.0404, "40ms"), (2.54, "2.5s"), (-61, "1m 1s"), (86_399, "1d")],
)
def test_lengths_of_time_are_rounded(seconds, text):
    assert roughly(timedelta(seconds=seconds)) == text
