"""What the application does, run under either revision: python -m tests.upgrade.acts NAME"""

import sys

import django
from django.db import connection, transaction

django.setup()

from durable_tasks import emit, emit_many, get_execution  # noqa: E402
from durable_tasks.models import Execution  # noqa: E402
from tests.upgrade import workflows  # noqa: E402
from tests.upgrade.site import ROUNDS  # noqa: E402
from tests.upgrade.workflows import Note, Order  # noqa: E402

# Of the last round, where an engine may store or pass values in another way.
LARGE = 1_500_000


def start(task, case, *arguments, key=None):
    task.using(tags={"case": case}).start(key or case, *arguments)


def find(case):
    return get_execution(Execution.objects.tagged(case=case).get(parent=None).id)


def send(label, *keys, padding=0):
    for key in keys:
        emit(Note(key=key, label=label, padding=" " * padding))


def begin_early():
    send("too early", "retried old", "retried new", "look-back", "log")
    for case in ("handle", "handle held"):
        start(workflows.handle, case)
    for case in ("retried old", "retried new"):
        start(workflows.single, case, 0.5)
    start(workflows.late_race, "race held")
    start(workflows.quorum, "quorum")
    start(workflows.mailbox, "mailbox")
    start(workflows.late_reader, "late reader", key="log")
    start(workflows.map_, "map")


def send_old():
    with transaction.atomic(), connection.cursor() as cursor:
        send("old", "handle held", "race held b", "quorum b", "retried old", "map 0")
        send("old 1", "mailbox", "log")
        send("old 2", "log")
        emit(Note(key="mailbox", label="old 2"), dedupe_key="once")
        emit(Order(tenant=1, label="old"))
        # As a busy site's own messages would, which draw numbers and leave no rows.
        cursor.execute("""
            SELECT setval(name, nextval(name) + 1000000)
            FROM pg_get_serial_sequence('durable_tasks_emittedevent', 'id') name
        """)


def begin_late():
    for case in ("single", "overtaken", "cancelled"):
        start(workflows.single, case)
    start(workflows.race, "race")
    start(workflows.look_back, "look-back")
    start(workflows.parent, "parent")
    start(workflows.nap, "nap")
    start(workflows.interrupted, "interrupted")


def send_undispatched():
    send("undispatched", "overtaken", "mailbox", "log", "newcomer a")
    emit(Order(tenant=1, label="undispatched"))


def go_on():
    """After the move, and before any worker has started."""
    start(workflows.two_look_backs, "two look-backs", key="log")
    start(workflows.look_back, "new look-back", key="log")
    start(workflows.race, "newcomer", 1)
    send("new", "single", "overtaken", "handle", "handle held", "look-back", "parent")
    send("new", "race b", "race a", "race held a", "quorum a", "retried old", "retried new")
    send("new", "map 3", "map 2", "map 1")
    emit(Note(key="mailbox", label="a repeat"), dedupe_key="once")
    for label in ("new 1", "new 2", "end"):
        send(label, "mailbox", "log")
    send("open", "gate")
    emit(Order(tenant=1, label="new"))
    find("retried old").retry()
    find("retried new").retry()
    find("cancelled").cancel()


def begin_mixed(client):
    tasks = (workflows.steps, workflows.race, workflows.mailbox, workflows.map_)
    for number in range(ROUNDS):
        for task in (*tasks, workflows.parent, workflows.booking):
            start(task, f"{client} {number} {task.name}")


def finish_mixed(client):
    for number in range(ROUNDS):
        own, padding = f"{client} {number}", LARGE if number == ROUNDS - 1 else 0
        start(workflows.steps, f"{own} late steps")
        send("won", f"{own} race b", f"{own} race a", f"{own} parent", padding=padding)
        for label in ("1", "2", "3", "end"):
            send(label, f"{own} mailbox", padding=padding)
        for index in reversed(range(4)):
            send(str(index), f"{own} map {index}", padding=padding)
        emit_many(Order(tenant=index % 2, label=f"{own} {index}") for index in range(4))
        if number % 2:
            find(f"{own} booking").cancel()
        else:
            # In a transaction it is a request, which a worker carries out.
            with transaction.atomic():
                find(f"{own} booking").cancel()


def begin_rewritten():
    """Each is named after the wait at which the release is to leave it."""
    for case in ("at mailbox", "at race", "at child", "cancelled"):
        start(workflows.rewritten, case)


def reach_the_race():
    send("first", "at race inbox", "at child inbox", "cancelled inbox")


def reach_the_child():
    send("won", "at child b")


def go_on_rewritten():
    """After the deploy, and before any worker has started."""
    send("first", "at mailbox inbox")
    send("won", "at race b")
    for case in ("at mailbox", "at race", "at child"):
        send("child", case)
        send("last", f"{case} inbox")
    find("cancelled").cancel()


def finish_rewritten():
    send("won", "at mailbox a")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
