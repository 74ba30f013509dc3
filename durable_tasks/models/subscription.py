from django.db import models
from django.db.models import Q

from durable_tasks.models.base import EngineModel
from durable_tasks.models.execution import Execution
from durable_tasks.states import Listening


class Subscription(EngineModel):
    """An execution's interest in an event or in another's end. It exists only while it listens."""

    execution = models.ForeignKey(
        Execution, models.CASCADE, related_name="subscriptions", db_index=False
    )
    # The address in the history under which its events are stored.
    continuation = models.IntegerField()
    key = models.TextField()
    occurrence = models.IntegerField()
    branch = models.TextField()
    race_step_key = models.TextField(null=True)

    event_name = models.TextField()
    conditions = models.TextField()
    # Which fields its equality conditions cover, and a hash of their values.
    shape = models.TextField()
    index_key = models.BigIntegerField()
    # The execution or map whose end it waits for, in place of a filter.
    target = models.UUIDField(null=True)

    is_mailbox = models.BooleanField()
    received = models.IntegerField(db_default=0)
    taken = models.IntegerField(db_default=0)

    state = models.TextField(choices=Listening)
    since = models.DateTimeField(null=True)
    # The sequence number up to which its look-back has read.
    read_until = models.BigIntegerField(null=True)

    # Together these tell which events had committed before it was made.
    mark = models.BigIntegerField()
    xid = models.BigIntegerField()
    snapshot = models.TextField()
    created_at = models.DateTimeField()

    class Meta(EngineModel.Meta):
        indexes = [
            models.Index(
                name="durable_subscription_match",
                fields=["event_name", "shape", "index_key", "execution"],
                condition=Q(state=Listening.LIVE, target__isnull=True),
            ),
            models.Index(
                name="durable_subscription_target",
                fields=["target"],
                condition=Q(target__isnull=False),
            ),
            models.Index(
                name="durable_subscription_look_back",
                fields=["state", "id"],
                condition=Q(state__in=[Listening.LOOKING_BACK, Listening.FULL]),
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                name="durable_subscription_address",
                fields=["execution", "continuation", "key", "occurrence", "branch"],
            )
        ]

    def __str__(self) -> str:
        return f"subscription {self.key!r}"
