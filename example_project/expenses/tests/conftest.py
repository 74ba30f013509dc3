import pytest
from django.urls import reverse

from example_project.expenses.models import Expense


@pytest.fixture
def submit(admin_client):
    def post(**changes):
        form = {"description": "Train ticket", "amount": "84.50", "answer_within": "86400"}
        return admin_client.post(reverse("expenses:index"), form | changes, follow=True)

    return post


@pytest.fixture
def click(admin_client):
    def post(expense, answer, comment="", role=""):
        url = reverse("expenses:answer", args=[expense.pk])
        form = {"answer": answer, "comment": comment, "role": role}
        return admin_client.post(url, form, follow=True)

    return post


@pytest.fixture
def reply(admin_client):
    def post(expense, text):
        url = reverse("expenses:reply", args=[expense.pk])
        return admin_client.post(url, {"text": text}, follow=True)

    return post


@pytest.fixture
def expense(submit, durable):
    """An expense whose card is posted and whose workflow waits."""
    submit()
    durable.drain(replay_each_step=True)
    return Expense.objects.get()
