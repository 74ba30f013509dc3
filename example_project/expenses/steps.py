"""The side effects of an approval.

A worker can die after a step has acted and before its result is stored, and the step then runs
again. So the workflow runs those that add rows as atomic steps, the payment carries an
idempotency key, and the rest only set fields, which is harmless twice.
"""

from datetime import datetime

from durable_tasks import current_step
from example_project.expenses import bank
from example_project.expenses.models import Card, Expense, Message
from example_project.expenses.roles import MANAGERS


def post_card(expense_id: int, now: datetime) -> datetime:
    """Show the card to the approver, and return when it expires."""
    expense = Expense.objects.get(pk=expense_id)
    card = Card.objects.create(expense=expense, expires_at=now + expense.answer_within)
    _update(expense_id, status=Expense.Status.WAITING)
    return card.expires_at


def forward_question(expense_id: int, text: str) -> None:
    Message.objects.create(expense_id=expense_id, kind=Message.Kind.QUESTION, text=text)
    _update(expense_id, status=Expense.Status.RETURNED)


def forward_reply(expense_id: int, text: str) -> None:
    Message.objects.create(expense_id=expense_id, kind=Message.Kind.REPLY, text=text)
    _update(expense_id, status=Expense.Status.WAITING)


def remind(expense_id: int) -> None:
    text = "This expense is still waiting for a decision."
    Message.objects.create(expense_id=expense_id, kind=Message.Kind.REMINDER, text=text)


def escalate(expense_id: int, expires_at: datetime) -> None:
    Card.objects.bulk_create(
        Card(expense_id=expense_id, role=role, expires_at=expires_at) for role in MANAGERS
    )
    _update(expense_id, status=Expense.Status.ESCALATED)


def pay(expense_id: int) -> str:
    """Return the bank's reference. The key is the same on every attempt, so it pays once."""
    expense = Expense.objects.get(pk=expense_id)
    return bank.transfer(expense.amount, idempotency_key=current_step().idempotency_key)


def mark_paid(expense_id: int, reference: str) -> None:
    _update(expense_id, status=Expense.Status.PAID, payment_reference=reference)


def reject(expense_id: int, comment: str) -> None:
    _update(expense_id, status=Expense.Status.REJECTED, feedback=comment)


def expire(expense_id: int) -> None:
    _update(expense_id, status=Expense.Status.EXPIRED)


def _update(expense_id: int, **fields: str) -> None:
    Expense.objects.filter(pk=expense_id).update(**fields)
