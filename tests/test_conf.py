import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from django.core.exceptions import ImproperlyConfigured

from durable_tasks import conf


def test_every_setting_is_optional(settings):
    del settings.DURABLE_TASKS
    assert conf.problems() == []
    assert conf.get() == conf.Settings(
        "default", (), timedelta(seconds=1), True, timedelta(seconds=15), 4 * 2**20, 100_000
    )


def test_settings_are_read_once_and_again_after_a_change(settings):
    assert conf.get() is conf.get()
    settings.DURABLE_TASKS = {"LEASE": "1m", "IMPORTS": ["shop.jobs"], "LISTEN": False}
    assert conf.get() == conf.Settings(
        lease=timedelta(minutes=1), imports=("shop.jobs",), listen=False
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["LEASE"], "is not a dict"),
        ({"POLL_INTERVALL": 1}, "Did you mean 'POLL_INTERVAL'?"),
        ({7: 1}, "unknown key 7. Use one of DATABASE,"),
        ({"DATABASE": "other"}, "'other' is not in DATABASES. Use one of 'default'"),
        ({"IMPORTS": "shop.jobs"}, "not a list of dotted paths"),
        ({"IMPORTS": ["shop/jobs.py"]}, "not a list of dotted paths"),
        ({"POLL_INTERVAL": 0}, "is zero"),
        ({"LEASE": "soon"}, "DURABLE_TASKS['LEASE']='soon' is not a duration"),
        ({"LISTEN": "false"}, "Use True or False"),
        ({"MAX_VALUE_BYTES": "4MB"}, "Give an int"),
        ({"MAX_STEPS": True}, "Give an int"),
    ],
)
def test_a_bad_setting_is_reported_with_its_fix(settings, given, message):
    settings.DURABLE_TASKS = given
    [problem] = conf.problems()
    assert message in problem
    with pytest.raises(ImproperlyConfigured) as caught:
        conf.get()
    assert str(caught.value) == problem


def test_all_problems_are_reported_at_once(settings):
    settings.DURABLE_TASKS = {"LEESE": 1, "MAX_STEPS": 0, "LISTEN": True}
    assert len(conf.problems()) == 2


def test_events_filters_and_policies_can_be_declared_before_settings_exist(monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE", raising=False)
    script = (
        "from durable_tasks.events.base import Event\n"
        "from durable_tasks.values.retry import Retry\n"
        "class Paid(Event):\n"
        "    id: int\n"
        "Paid.where(id=1), Retry(delay='1m')\n"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[1])
