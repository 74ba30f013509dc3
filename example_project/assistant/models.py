from django.conf import settings
from django.db import models
from django.urls import reverse

from durable_tasks import Status
from durable_tasks.models import Execution


class Conversation(models.Model):
    # The page has its address before the first question is asked, so a double click makes one.
    id = models.UUIDField(primary_key=True)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    title = models.CharField(max_length=60)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("assistant:chat", args=[self.pk])


class TurnQuerySet(models.QuerySet["Turn"]):
    def open(self) -> "TurnQuerySet":
        """Those that a worker will still act on."""
        # One that has succeeded counts, because its unread questions move to the next.
        working = Execution.objects.exclude(status__in=[Status.FAILED, Status.CANCELLED])
        return self.filter(state__in=Turn.UNFINISHED, execution_id__in=working.values("pk"))


class Turn(models.Model):
    """A question and its answer."""

    class State(models.TextChoices):
        QUEUED = "queued"
        ANSWERING = "answering"
        ANSWERED = "answered"
        STOPPED = "stopped"
        FAILED = "failed"

    UNFINISHED = (State.QUEUED, State.ANSWERING)

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="turns")
    token = models.UUIDField()
    question = models.TextField()
    execution_id = models.UUIDField(null=True, editable=False)
    stop_pressed = models.BooleanField(default=False)

    # Only the workflow changes these.
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    # What the page shows, and what the model is told in later turns.
    parts = models.JSONField(default=list)
    model_messages = models.BinaryField(default=b"[]")

    objects = TurnQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["conversation", "token"], name="one_turn_a_token")
        ]

    def __str__(self) -> str:
        return f"Turn {self.pk}"


class RefundQuerySet(models.QuerySet["Refund"]):
    def open(self) -> "RefundQuerySet":
        """Those that can still be decided."""
        turns = Turn.objects.open().filter(stop_pressed=False)
        return self.filter(state=Refund.State.WAITING, turn__in=turns)


class Refund(models.Model):
    class State(models.TextChoices):
        WAITING = "waiting", "Awaiting approval"
        APPROVED = "approved"
        REJECTED = "rejected"
        PAID = "paid"
        WITHDRAWN = "withdrawn"

    turn = models.ForeignKey(Turn, models.CASCADE, related_name="refunds")
    call_id = models.TextField()
    order_number = models.PositiveIntegerField()
    amount = models.DecimalField(max_digits=7, decimal_places=2)
    state = models.CharField(max_length=10, choices=State, default=State.WAITING)
    decided_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True)

    objects = RefundQuerySet.as_manager()

    class Meta:
        ordering = ["pk"]
        permissions = [("decide_refund", "Can approve or reject a refund")]

    def __str__(self) -> str:
        return f"Refund of order {self.order_number}"
