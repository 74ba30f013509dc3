import pytest

from durable_tasks import emit, get_execution
from example_project.expenses import steps
from example_project.expenses.events import ExpenseDecided
from example_project.expenses.models import BankTransfer, Expense


def outcome(expense):
    expense.refresh_from_db()
    assert get_execution(expense.execution_id).result() == expense.status
    return expense.status


def status(expense):
    expense.refresh_from_db()
    return expense.status


def test_approval_pays_once_even_if_the_worker_dies_while_paying(expense, click, durable):
    durable.crash_after("pay")
    click(expense, "approve")
    durable.drain(replay_each_step=True)

    assert outcome(expense) == "paid"
    transfer = BankTransfer.objects.get()
    assert (transfer.amount, transfer.requests) == (expense.amount, 2)


def test_rejection_reaches_the_submitter_and_pays_nothing(expense, click, durable):
    click(expense, "reject", "No receipt")
    durable.drain(replay_each_step=True)

    assert (outcome(expense), expense.feedback) == ("rejected", "No receipt")
    assert not BankTransfer.objects.exists()


def test_messages_sent_while_no_worker_ran_arrive_once_and_in_order(expense, click, reply, durable):
    durable.crash_after("forward-question")
    click(expense, "ask", "Which train?")
    reply(expense, "The night train")
    click(expense, "ask", "Which class?")
    durable.drain(replay_each_step=True)

    thread = [message.text for message in expense.messages.all()]
    assert thread == ["Which train?", "The night train", "Which class?"]

    click(expense, "approve")
    durable.drain()
    assert outcome(expense) == "paid"


def test_reminds_every_4_hours_and_escalates_after_a_day_whatever_is_asked(expense, click, durable):
    reminders = expense.messages.filter(kind="reminder")
    durable.crash_after("remind")
    durable.crash_after("escalate")

    durable.advance("3h50m")
    click(expense, "ask", "Which train?")
    assert reminders.count() == 0
    durable.advance("20m")
    assert reminders.count() == 1
    durable.advance("19h40m", replay_each_step=True)
    assert (reminders.count(), status(expense)) == (5, "returned")
    durable.advance("20m", replay_each_step=True)
    assert (reminders.count(), status(expense)) == (5, "escalated")


@pytest.mark.parametrize(
    ("votes", "expected"),
    [
        ({"team": "approve", "operations": "approve"}, "paid"),
        ({"team": "reject", "finance": "reject"}, "rejected"),
        ({"finance": "approve", "operations": "reject", "team": "approve"}, "paid"),
        ({"finance": "reject", "operations": "approve", "team": "reject"}, "rejected"),
        ({"finance": "reject", "operations": "approve"}, "expired"),
        ({"finance": "approve"}, "expired"),
    ],
)
def test_two_of_three_managers_decide(expense, click, durable, votes, expected):
    durable.advance("25h")
    for role, answer in votes.items():
        assert status(expense) == "escalated"
        click(expense, answer, role=role)
        durable.drain(replay_each_step=True)
    durable.advance("3d")

    assert outcome(expense) == expected
    assert BankTransfer.objects.count() == (1 if expected == "paid" else 0)


def test_one_manager_voting_twice_is_not_a_majority(expense, durable):
    durable.advance("25h")
    for _ in range(2):
        emit(ExpenseDecided(expense_id=expense.pk, approved=True, role="team"))
    durable.drain()

    assert status(expense) == "escalated"


def test_answer_settles_only_its_own_expense(expense, submit, click, durable):
    submit(description="Another")
    durable.drain()

    click(expense, "approve")
    durable.drain()

    assert Expense.objects.get(description="Another").status == "waiting"


def test_answer_that_comes_before_the_posting_step_returns_is_not_missed(submit, durable):
    def post_card_to_a_quick_approver(expense_id, now):
        emit(ExpenseDecided(expense_id=expense_id, approved=True))
        return steps.post_card(expense_id, now)

    durable.stub_step("post-card", side_effect=post_card_to_a_quick_approver)
    submit()
    durable.drain()

    assert outcome(Expense.objects.get()) == "paid"
