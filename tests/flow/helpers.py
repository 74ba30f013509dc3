from durable_tasks import Event
from durable_tasks.client import registry, scheduling
from durable_tasks.models import Execution
from durable_tasks.storage.runs import claims, grouping
from durable_tasks.storage.upkeep import declarations, timers, workers


class ParcelSent(Event):
    parcel: int
    express: bool = False


class ParcelLost(Event):
    parcel: int


def forget_tasks():
    """What is defined from here on is another release."""
    registry._tasks.clear()
    registry._origins.clear()


def claim(limit=1000):
    """As a worker would, under the limits and rates of the known tasks."""
    scope = registry.scope()
    worker_id = workers.register(scope, 1)
    grouping.group_here(scope)
    found = claims.claim(worker_id, scope, limit)
    if found.taken == limit:
        grouping.move_into_lines(scope, found.ungrouped_queues)
    if not grouping.group_here(scope):
        return found.claims
    return found.claims + claims.claim(worker_id, scope, limit - len(found.claims)).claims


def ids(claims_or_handles):
    return [getattr(each, "execution_id", None) or each.id for each in claims_or_handles]


def now():
    return timers.agenda().now


def executions(**filters):
    return Execution.objects.filter(**filters).order_by("created_at", "id")


def parked():
    return Execution.objects.filter(parked_behind__isnull=False)


class Deployed:
    """A worker of the release defined since the last one, that only ever declares."""

    def __init__(self, like=None):
        self.code = like.code if like else scheduling.declarations()
        self.id = workers.register(claims.Scope(self.code.task_names), 1)
        declarations.declare(self.id, self.code, starting=True)
        forget_tasks()

    def declare_again(self):
        workers.beat(self.id)
        declarations.declare(self.id, self.code, starting=False)

    def stop(self):
        workers.deregister(self.id)
