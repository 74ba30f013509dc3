"""`--reload`."""

import itertools
import os
import time

from durable_tasks import task
from durable_tasks.models import Execution
from tests.faults.helpers import ENDLESS_LEASE, is_running, until_logged

SOURCE = """
from durable_tasks import task
from tests.faults.helpers import pass_gate

@task(name="edited")
def edited(ctx, folder):
    ctx.step("gate", pass_gate, folder)
    return {returned}
"""

SAVED_AFTER_IMPORT = """
import os, pathlib

# In a worker process, as if someone saved while it was starting.
if "DURABLE_TASKS_LIFELINE" in os.environ:
    pathlib.Path(__file__).write_text("print('the new code is loaded', flush=True)")
"""


@task(name="edited")
def edited(ctx, folder):
    """Only for starting it. The worker has the one in SOURCE."""


def test_edit_hands_claims_to_the_new_code_even_after_a_syntax_error(
    start_worker, gate, tmp_path, monkeypatch
):
    module = tmp_path / "being_edited.py"
    # Ever later, since both the reloader and Python's cache go by the time of the change.
    times = itertools.count(int(time.time()))

    def save(returned):
        draft = tmp_path / "draft"
        draft.write_text(SOURCE.format(returned=returned))
        os.utime(draft, (next(times),) * 2)
        draft.replace(module)

    save("'old'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    handle = edited.start(str(gate))
    flags = "--reload", "--shutdown-timeout", "0"
    worker = start_worker(*flags, imports=["being_edited"], LEASE=ENDLESS_LEASE)
    old = gate.until_reached()

    save("(")
    until_logged(worker, "SyntaxError")
    execution = Execution.objects.get()
    assert (execution.status, execution.crashes) == ("pending", 0)
    assert not is_running(old)

    save("'new'")
    gate.open()
    assert handle.result(90) == "new"
    worker.terminate()
    assert worker.wait(60) == 0


def test_edit_saved_while_the_worker_starts_is_not_missed(start_worker, tmp_path, monkeypatch):
    (tmp_path / "being_edited.py").write_text(SAVED_AFTER_IMPORT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    worker = start_worker("--reload", imports=["being_edited"])
    until_logged(worker, "the new code is loaded")
    assert worker.log.count("changed, reloading") == 1
