from django.db import models
from django.db.models import Q

from durable_tasks.models.base import EngineModel
from durable_tasks.models.execution import Execution


class Message(EngineModel):
    """An event that was sent to one execution. That execution's row is the lock for changing it."""

    # No constraint: a sender's open transaction must neither hold up a prune nor fail after one.
    execution = models.ForeignKey(
        Execution, models.CASCADE, related_name="messages", db_constraint=False, db_index=False
    )
    name = models.TextField()
    payload = models.TextField()
    sent_at = models.DateTimeField()
    # Lets its sender see that nobody else can see this row yet.
    xid = models.BigIntegerField()
    # A hash of its dedupe key, and of the execution or the task's key that it was sent to.
    dedupe_id = models.UUIDField(null=True)

    # Its execution is still to be woken for it or, having ended, to hand it on.
    pending = models.BooleanField(db_default=True)
    # Its place in line, drawn once it has committed. Ids cannot serve: they commit out of order.
    position = models.BigIntegerField(null=True)

    # Of send-or-start: a hash of the task and its key while it may move, and how to start one.
    key_id = models.UUIDField(null=True)
    start = models.TextField(null=True)
    # Whether its execution was started for it.
    started_it = models.BooleanField(db_default=False)

    # When, in which continuation and under which key a wait returned it.
    read_at = models.DateTimeField(null=True)
    read_in = models.IntegerField(null=True)
    read_by = models.TextField(null=True)
    reply = models.TextField(null=True)
    replied_at = models.DateTimeField(null=True)

    class Meta(EngineModel.Meta):
        default_permissions = ()
        indexes = [
            models.Index(name="durable_message_execution", fields=["execution", "id"]),
            models.Index(
                name="durable_message_pending", fields=["execution"], condition=Q(pending=True)
            ),
            # The conditions differ so that each query can use only the index meant for it.
            models.Index(
                name="durable_message_unread",
                fields=["execution", "name", "position", "id"],
                condition=Q(read_at=None),
            ),
            models.Index(
                name="durable_message_movable",
                fields=["key_id", "execution"],
                condition=Q(key_id__isnull=False, read_by=None),
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                name="durable_message_dedupe",
                fields=["dedupe_id"],
                condition=Q(dedupe_id__isnull=False),
            ),
            models.CheckConstraint(
                name="durable_message_read_by_a_wait",
                condition=Q(read_at=None, read_in=None, read_by=None)
                | Q(read_at__isnull=False, read_in__isnull=False, read_by__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"


class Ticket(EngineModel):
    """The place in line that a sender drew for its message while it could not lock the execution.

    It is a row of its own, because a worker may hold the message's and then roll back.
    """

    message = models.OneToOneField(Message, models.CASCADE, primary_key=True, db_constraint=False)
    position = models.BigIntegerField()

    class Meta(EngineModel.Meta):
        default_permissions = ()

    def __str__(self) -> str:
        return f"Ticket of message #{self.pk}"
