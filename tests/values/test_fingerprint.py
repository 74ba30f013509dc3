from django.contrib.auth.models import User

from durable_tasks.values.codec import fingerprint


def test_no_arguments_have_an_empty_fingerprint():
    assert fingerprint((), {}) == ""


def test_a_fingerprint_is_the_same_in_every_process_and_release():
    assert fingerprint((1, "a"), {"b": (2,)}) == "aee09a5077ba1b31"


def test_different_arguments_have_different_fingerprints():
    calls = [((1,), {}), (("1",), {}), ((1, 2), {}), ((2, 1), {}), ((), {"a": 1}), ((), {"b": 1})]
    assert len({fingerprint(*call) for call in calls}) == len(calls)


def test_the_order_of_keywords_and_of_text_keys_is_ignored():
    one = fingerprint(({"x": 1, "y": 2},), {"a": 1, "b": 2})
    assert one == fingerprint(({"y": 2, "x": 1},), {"b": 2, "a": 1})


def test_unstorable_arguments_count_as_one_placeholder_and_the_rest_still_count():
    cycle = []
    cycle.append(cycle)
    unstorable = [object(), User.objects.all(), cycle, [{1}]]
    assert len({fingerprint((value, 1), {"k": value}) for value in unstorable}) == 1
    assert fingerprint((object(), 1), {}) != fingerprint((object(), 2), {})


def test_the_size_limit_does_not_apply(settings):
    settings.DURABLE_TASKS = {"MAX_VALUE_BYTES": 10}
    assert fingerprint(("\ud800" * 99,), {}) != fingerprint(("\ud800" * 98,), {})
