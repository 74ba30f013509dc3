from durable_tasks import Event
from durable_tasks.models import Execution
from tests.support.engine.by_hand import Declarer
from tests.support.engine.registries import forget_tasks


class ParcelSent(Event):
    parcel: int
    express: bool = False


class ParcelLost(Event):
    parcel: int


def ids(claims_or_handles):
    return [getattr(each, "execution_id", None) or each.id for each in claims_or_handles]


def executions(**filters):
    return Execution.objects.filter(**filters).order_by("created_at", "id")


def parked():
    return Execution.objects.filter(parked_behind__isnull=False)


class Deployed(Declarer):
    """A worker of the release defined since the last one."""

    def __init__(self, like=None):
        super().__init__(like)
        forget_tasks()
