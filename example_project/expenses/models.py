from datetime import timedelta
from decimal import Decimal

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models.functions import Now
from django.urls import reverse


class Expense(models.Model):
    """What the submitter asks for. Only the workflow changes it afterwards."""

    class Status(models.TextChoices):
        SUBMITTED = "submitted"
        WAITING = "waiting", "Awaiting approval"
        PAID = "paid"
        REJECTED = "rejected"
        RETURNED = "returned", "Question asked"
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


class CardQuerySet(models.QuerySet["Card"]):
    def open(self) -> "CardQuerySet":
        return self.filter(answer="", expires_at__gt=Now(), expense__status=Expense.Status.WAITING)


class Card(models.Model):
    """The request put to the approver. It stands in for a chat message or an email."""

    class Answer(models.TextChoices):
        APPROVE = "approve", "Approved"
        REJECT = "reject", "Rejected"
        ASK = "ask", "Asked a question"

    expense = models.OneToOneField(Expense, on_delete=models.CASCADE)
    expires_at = models.DateTimeField()
    # What was clicked. Whether it counted is up to the race, and shows in the expense's status.
    answer = models.CharField(max_length=10, choices=Answer, blank=True)

    objects = CardQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Card for expense {self.expense_id}"


class BankTransfer(models.Model):
    """The pretend bank's own ledger."""

    idempotency_key = models.TextField(unique=True)
    amount = models.DecimalField(max_digits=9, decimal_places=2)
    requests = models.PositiveIntegerField(default=1)

    def __str__(self) -> str:
        return f"Transfer of {self.amount}"
