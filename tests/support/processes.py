"""Real worker processes on the test database."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from django.db import connection

from durable_tasks.models import Worker
from tests.support.waiting import until

ROOT = Path(__file__).parents[2]


class WorkerProcess(subprocess.Popen):
    def __init__(self, flags, log_path, imports, settings, database):
        self.log_path = log_path
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_IMPORTS": " ".join(imports),
            "TEST_SETTINGS": json.dumps(settings),
            "TEST_DATABASE": json.dumps({"NAME": connection.settings_dict["NAME"], **database}),
        }
        with log_path.open("w") as log:
            super().__init__(
                [sys.executable, "-m", "django", "run_durable_worker", *flags],
                cwd=ROOT,
                env=environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def log(self):
        return self.log_path.read_text()

    def until_registered(self):
        until(lambda: self.poll() is not None or Worker.objects.filter(pid=self.pid).exists())
        assert self.poll() is None, self.log
        return self

    def destroy(self):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.wait()
