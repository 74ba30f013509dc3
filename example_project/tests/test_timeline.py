from datetime import timedelta
from uuid import uuid4

from durable_tasks import emit
from example_project.expenses.events import QuestionAsked
from example_project.expenses.models import Expense
from example_project.expenses.workflows import request_approval
from example_project.timeline import timeline_of


def test_timeline_tells_the_story_in_order(durable):
    expense = Expense.objects.create(description="Taxi", amount=20, answer_within=timedelta(days=1))
    handle = request_approval.start(expense.pk)
    durable.drain()
    assert timeline_of(handle.id).entries[-1].summary.startswith("Race open")

    emit(QuestionAsked(expense_id=expense.pk, text="Where to?"))
    durable.drain()

    entries = timeline_of(handle.id).entries
    assert [(entry.key, entry.summary, entry.is_open) for entry in entries[-4:]] == [
        ("answer", "Raced its branches", False),
        ("question", "Received an event", False),
        ("forward-question", "Ran a step", False),
        ("answer", "Race open: waiting for its first event, or the timeout", True),
    ]


def test_page_outlives_its_execution(admin_client):
    expense = Expense.objects.create(
        description="Taxi", amount=20, answer_within=timedelta(days=1), execution_id=uuid4()
    )
    response = admin_client.get(expense.get_absolute_url())
    assert (response.status_code, response.context["timeline"]) == (200, None)
