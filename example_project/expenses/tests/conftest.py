import pytest
from django.urls import reverse

from example_project.expenses.models import Expense


@pytest.fixture
def submit(transactional_db, admin_client):
    def post(**changes):
        form = {"description": "Train ticket", "amount": "84.50", "answer_within": "3600"}
        return admin_client.post(reverse("expenses:index"), form | changes, follow=True)

    return post


@pytest.fixture
def click(transactional_db, admin_client):
    def post(expense, answer, comment=""):
        url = reverse("expenses:answer", args=[expense.pk])
        return admin_client.post(url, {"answer": answer, "comment": comment}, follow=True)

    return post


@pytest.fixture
def expense(submit, run_worker):
    """An expense whose card is posted and whose workflow waits."""
    submit()
    run_worker()
    return Expense.objects.get()
