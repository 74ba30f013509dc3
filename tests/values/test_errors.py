import sys

import pytest

from durable_tasks import UsageError
from durable_tasks.exceptions import StepFailed
from durable_tasks.values.errors import MAX_MESSAGE, MAX_TRACEBACK, ErrorInfo, clean_text


def info_of_raised(error):
    try:
        raise error
    except BaseException as caught:
        return ErrorInfo.of(caught)


def test_a_failure_keeps_its_type_message_and_traceback_through_storage():
    info = info_of_raised(ValueError("déjà"))
    assert (info.type, info.message) == ("ValueError", "déjà")
    assert "in info_of_raised" in info.traceback
    assert ErrorInfo.loads(info.dumps()) == info


def test_the_lineage_answers_caused_by():
    info = ErrorInfo.of(KeyError())
    failure = StepFailed("key", info.type, info.message, info.lineage)
    assert failure.caused_by(LookupError)
    assert not failure.caused_by(ValueError)
    assert failure.caused_by((ValueError, LookupError))
    assert failure.caused_by(ValueError | LookupError)
    assert not failure.caused_by((ValueError, OSError))
    with pytest.raises(UsageError, match=r"'KeyError'.*exception class"):
        failure.caused_by("KeyError")


def test_nul_and_surrogates_are_spelt_out():
    info = info_of_raised(ValueError("a\0b\ud800"))
    assert info.message == r"a\x00b\ud800"
    assert info.message in info.traceback
    assert clean_text("é😀\n") == "é😀\n"


def test_text_given_directly_is_made_storable_too():
    assert ErrorInfo.loads(ErrorInfo("E", "\0\ud800").dumps()).message == r"\x00\ud800"


@pytest.mark.parametrize("misbehave", [lambda: 1 / 0, sys.exit, lambda: None])
def test_an_exception_whose_str_fails_is_still_recorded(misbehave):
    class Broken(Exception):
        def __str__(self):
            return misbehave()

    info = info_of_raised(Broken())
    assert (info.type, info.message) == ("Broken", "<its __str__ failed>")
    assert "in info_of_raised" in info.traceback


def test_an_exception_that_breaks_traceback_formatting_still_has_its_frames():
    class Broken(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

    assert "in info_of_raised" in info_of_raised(Broken()).traceback


def test_sys_exit_is_recorded_like_any_failure():
    info = info_of_raised(SystemExit(3))
    assert (info.type, info.message) == ("SystemExit", "3")


def test_huge_text_is_cut_in_the_middle():
    info = info_of_raised(ValueError(f"start{'x' * 10**6}end"))
    assert len(info.message) <= MAX_MESSAGE
    assert len(info.traceback) <= MAX_TRACEBACK
    assert info.message.startswith("start")
    assert info.message.endswith("end")
    assert "characters cut" in info.message
