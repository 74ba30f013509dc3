import datetime as dt

import pytest
from freezegun import freeze_time

from durable_tasks import SerializationError
from durable_tasks.values.codec import decode, encode


def test_frozen_dates_and_times_are_stored_as_the_real_ones():
    real = [dt.datetime(2001, 2, 3, tzinfo=dt.UTC), dt.date(2001, 2, 3)]
    with freeze_time(real[0]):
        text = encode([dt.datetime.now(dt.UTC), dt.date.today()])
        assert decode(text) == real

    assert text == encode(real)


def test_other_subclasses_are_still_refused():
    class Stamp(dt.datetime):
        pass

    with freeze_time("2001-02-03"), pytest.raises(SerializationError, match="plain datetime"):
        encode(Stamp(2001, 2, 3))
