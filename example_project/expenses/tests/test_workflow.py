import time

import pytest

from durable_tasks import RetryAfter, current_step, emit, get_execution
from example_project.expenses import steps
from example_project.expenses.events import ExpenseDecided
from example_project.expenses.models import BankTransfer, Card, Expense


def outcome(expense):
    expense.refresh_from_db()
    return get_execution(expense.execution_id).result(timeout=5), expense.status


def test_approval_pays_the_amount(expense, click, run_worker):
    click(expense, "approve")
    run_worker()

    assert outcome(expense) == ("decision", "paid")
    assert BankTransfer.objects.get().amount == expense.amount
    assert expense.payment_reference.startswith("TR-")


@pytest.mark.parametrize(
    ("answer", "expected"), [("reject", ("decision", "rejected")), ("ask", ("reply", "returned"))]
)
def test_other_answers_reach_the_submitter_and_pay_nothing(
    expense, click, run_worker, answer, expected
):
    click(expense, answer, "No receipt?")
    run_worker()

    assert outcome(expense) == expected
    assert expense.feedback == "No receipt?"
    assert not BankTransfer.objects.exists()


def test_unanswered_expense_expires(submit, run_worker):
    submit(answer_within="1")
    run_worker()
    time.sleep(1)
    run_worker()

    assert outcome(Expense.objects.get()) == ("timeout", "expired")


def test_answer_settles_only_its_own_expense(expense, submit, click, run_worker):
    submit(description="Another")
    run_worker()

    click(expense, "approve")
    run_worker()

    assert Expense.objects.get(description="Another").status == "waiting"


def test_answer_that_comes_before_the_posting_step_returns_is_not_missed(
    submit, run_worker, monkeypatch
):
    post_card = steps.post_card

    def post_card_to_a_quick_approver(expense_id):
        expires_at = post_card(expense_id)
        emit(ExpenseDecided(expense_id=expense_id, approved=True))
        return expires_at

    monkeypatch.setattr(steps, "post_card", post_card_to_a_quick_approver)
    submit()
    run_worker()

    assert outcome(Expense.objects.get()) == ("decision", "paid")


def test_posting_again_keeps_the_one_card_and_its_deadline(expense):
    deadline = expense.card.expires_at
    assert steps.post_card(expense.pk) == deadline
    assert Card.objects.count() == 1


def test_payment_whose_answer_is_lost_is_not_sent_twice(expense, click, run_worker, monkeypatch):
    transfer = steps.bank.transfer

    def lose_the_first_answer(amount, idempotency_key):
        reference = transfer(amount, idempotency_key=idempotency_key)
        if current_step().attempt == 1:
            raise RetryAfter(0)
        return reference

    monkeypatch.setattr(steps.bank, "transfer", lose_the_first_answer)
    click(expense, "approve")
    run_worker()

    assert outcome(expense) == ("decision", "paid")
    assert BankTransfer.objects.get().requests == 2
