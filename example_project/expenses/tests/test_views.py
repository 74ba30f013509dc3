import pytest
from django.db.models.functions import Now
from django.urls import reverse
from pytest_django.asserts import assertContains, assertNotContains

from durable_tasks.models import EmittedEvent, Execution
from example_project.expenses import views
from example_project.expenses.models import Card, Expense

APPROVE_BUTTON = 'value="approve"'


@pytest.mark.parametrize(
    ("field", "value"),
    [("amount", "0"), ("amount", "ten"), ("description", ""), ("answer_within", "0")],
)
def test_bad_expense_is_shown_its_error_and_starts_nothing(submit, field, value):
    response = submit(**{field: value})

    assertContains(response, response.context["form"].errors[field][0])
    assert not Expense.objects.exists()
    assert not Execution.objects.exists()


def test_expense_and_its_workflow_roll_back_together(submit, monkeypatch):
    start = views.request_approval.start

    class FailsAfterStarting:
        def start(self, expense_id):
            start(expense_id)
            raise ConnectionError

    monkeypatch.setattr(views, "request_approval", FailsAfterStarting())
    with pytest.raises(ConnectionError):
        submit()

    assert not Expense.objects.exists()
    assert not Execution.objects.exists()


def test_card_cannot_be_answered_before_it_is_posted(submit, click):
    assertNotContains(submit(), APPROVE_BUTTON)
    assertContains(click(Expense.objects.get(), "approve"), "has not been posted yet")
    assert not EmittedEvent.objects.exists()


def test_only_the_first_click_counts(expense, click, admin_client):
    assertContains(admin_client.get(expense.get_absolute_url()), APPROVE_BUTTON)

    assertNotContains(click(expense, "reject"), APPROVE_BUTTON)
    assertContains(click(expense, "approve"), "had already been answered")

    assert EmittedEvent.objects.count() == 1
    assert Card.objects.get().answer == "reject"


def test_click_after_the_deadline_is_refused_before_any_worker_has_noticed(expense, click):
    Card.objects.update(expires_at=Now())
    assertContains(click(expense, "approve"), "the card had expired")
    assert not EmittedEvent.objects.exists()


def test_click_that_lost_to_the_deadline_is_owned_up_to(expense, click, admin_client):
    click(expense, "approve")
    Expense.objects.update(status=Expense.Status.ESCALATED)
    assertContains(admin_client.get(expense.get_absolute_url()), "came just too late")


@pytest.mark.parametrize(
    ("answer", "error"), [("ask", "Type your question"), ("shrug", "Select a valid choice")]
)
def test_bad_answer_leaves_the_card_open(expense, click, answer, error):
    response = click(expense, answer, "  ")
    assertContains(response, error)
    assertContains(response, APPROVE_BUTTON)
    assert not EmittedEvent.objects.exists()


def test_question_shows_beside_the_open_card_with_a_way_to_reply(
    expense, click, durable, admin_client
):
    click(expense, "ask", "Which <b>train</b>?")
    durable.drain()

    response = admin_client.get(expense.get_absolute_url())

    assertContains(response, "Which &lt;b&gt;train&lt;/b&gt;?")
    assertContains(response, "Send reply")
    assertContains(response, APPROVE_BUTTON)


def test_reply_after_the_decision_is_refused(expense, click, reply):
    click(expense, "reject")
    assertContains(reply(expense, "But wait"), "Your reply was not sent")
    assert EmittedEvent.objects.count() == 1


def test_managers_vote_only_while_it_is_their_turn(expense, click, durable):
    assertContains(click(expense, "approve", role="team"), "has not been posted yet")
    durable.advance("25h")
    assertContains(click(expense, "approve"), "the card had expired")
    assertContains(click(expense, "ask", "Why?", role="team"), "can only approve or reject")

    click(expense, "approve", role="team")
    click(expense, "approve", role="finance")
    durable.drain()
    assertContains(click(expense, "reject", role="operations"), "the vote was over")


def test_rejected_expense_can_be_submitted_again(expense, click, durable, admin_client):
    click(expense, "reject", "No receipt")
    durable.drain()

    response = admin_client.get(reverse("expenses:resubmit", args=[expense.pk]))

    assertContains(response, "No receipt")
    assertContains(response, 'value="Train ticket"')


def test_visitor_who_has_not_signed_in_cannot_answer(expense, client):
    response = client.post(reverse("expenses:answer", args=[expense.pk]), {"answer": "approve"})
    assert response.url.startswith(reverse("login"))
    assert not EmittedEvent.objects.exists()
