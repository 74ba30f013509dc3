"""The side effects of an approval.

A worker can die after a step has acted and before its result is stored. The step then runs
again, so each of these is written to be harmless the second time.
"""

from datetime import datetime

from django.db.models.functions import Now

from durable_tasks import current_step
from example_project.expenses import bank
from example_project.expenses.models import Card, Expense


def post_card(expense_id: int) -> datetime:
    """Show the card to the approver, and return when it expires."""
    expense = Expense.objects.get(pk=expense_id)
    # The database's clock, because that is the one that judges the race.
    Card.objects.get_or_create(
        expense=expense, defaults={"expires_at": Now() + expense.answer_within}
    )
    _update(expense_id, status=Expense.Status.WAITING)
    return Card.objects.get(expense=expense).expires_at


def pay(expense_id: int) -> str:
    """Return the bank's reference. The key is the same on every attempt, so it pays once."""
    expense = Expense.objects.get(pk=expense_id)
    return bank.transfer(expense.amount, idempotency_key=current_step().idempotency_key)


def mark_paid(expense_id: int, reference: str) -> None:
    _update(expense_id, status=Expense.Status.PAID, payment_reference=reference)


def reject(expense_id: int, comment: str) -> None:
    _update(expense_id, status=Expense.Status.REJECTED, feedback=comment)


def return_to_submitter(expense_id: int, question: str) -> None:
    _update(expense_id, status=Expense.Status.RETURNED, feedback=question)


def expire(expense_id: int) -> None:
    _update(expense_id, status=Expense.Status.EXPIRED)


def _update(expense_id: int, **fields: str) -> None:
    Expense.objects.filter(pk=expense_id).update(**fields)
