from datetime import timedelta
from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.urls import reverse

from example_project.expenses.roles import MANAGERS, Role


class Expense(models.Model):
    """What the submitter asks for. Only the workflow changes it afterwards."""

    class Status(models.TextChoices):
        SUBMITTED = "submitted"
        WAITING = "waiting", "Awaiting approval"
        PAID = "paid"
        REJECTED = "rejected"
        RETURNED = "returned", "Question asked"
        ESCALATED = "escalated"
        EXPIRED = "expired"

    description = models.CharField(max_length=120)
    amount = models.DecimalField(
        max_digits=9, decimal_places=2, validators=[MinValueValidator(Decimal("0.01"))]
    )
    note = models.TextField(blank=True, max_length=1000)
    answer_within = models.DurationField(
        validators=[MinValueValidator(timedelta(seconds=1)), MaxValueValidator(timedelta(days=30))]
    )
    submitted_at = models.DateTimeField(db_default=Now())
    # Not a foreign key: an expense is kept for longer than its execution needs to be.
    execution_id = models.UUIDField(null=True, editable=False)

    status = models.CharField(max_length=20, choices=Status, default=Status.SUBMITTED)
    feedback = models.TextField(blank=True)
    payment_reference = models.CharField(max_length=40, blank=True)

    def __str__(self) -> str:
        return self.description

    def get_absolute_url(self) -> str:
        return reverse("expenses:detail", args=[self.pk])

    @property
    def with_approver(self) -> bool:
        return self.status in WITH_APPROVER


WITH_APPROVER = (Expense.Status.WAITING, Expense.Status.RETURNED)


class CardQuerySet(models.QuerySet["Card"]):
    def open(self) -> "CardQuerySet":
        approvers_turn = Q(role=Role.APPROVER, expense__status__in=WITH_APPROVER)
        managers_turn = Q(role__in=MANAGERS, expense__status=Expense.Status.ESCALATED)
        # The database's clock, because that is the one that judges the race.
        return self.filter(approvers_turn | managers_turn, answer="", expires_at__gt=Now())


class Card(models.Model):
    """The request put to the approver or a manager. It stands in for a chat message."""

    class Answer(models.TextChoices):
        APPROVE = "approve", "Approved"
        REJECT = "reject", "Rejected"

    expense = models.ForeignKey(Expense, on_delete=models.CASCADE, related_name="cards")
    role = models.CharField(max_length=20, choices=Role, default=Role.APPROVER)
    expires_at = models.DateTimeField()
    # What was clicked. Whether it counted is up to the race, and shows in the expense's status.
    answer = models.CharField(max_length=10, choices=Answer, blank=True)

    objects = CardQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["expense", "role"], name="one_card_a_role")]

    def __str__(self) -> str:
        return f"Card for expense {self.expense_id}"


class Message(models.Model):
    """One entry in the thread under an expense."""

    class Kind(models.TextChoices):
        QUESTION = "question", "The approver asked"
        REPLY = "reply", "The submitter replied"
        REMINDER = "reminder", "Reminder to the approver"

    expense = models.ForeignKey(Expense, on_delete=models.CASCADE, related_name="messages")
    kind = models.CharField(max_length=10, choices=Kind)
    text = models.TextField()

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return self.text


class BankTransfer(models.Model):
    """The pretend bank's own ledger."""

    idempotency_key = models.TextField(unique=True)
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    requests = models.PositiveIntegerField(default=1)

    def __str__(self) -> str:
        return f"Transfer of {self.amount}"
