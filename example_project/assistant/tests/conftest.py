from uuid import uuid4

import pytest
from django.urls import reverse

from durable_tasks.contrib.pydantic_ai import DurableTasksDurability
from example_project.assistant import scripted, shop
from example_project.assistant.agent import support
from example_project.assistant.models import Turn


@pytest.fixture(autouse=True)
def _scripted(monkeypatch, settings):
    """At once, and whatever ASSISTANT_MODEL is."""
    settings.ASSISTANT_MODEL = ""
    monkeypatch.setattr(scripted, "SECONDS_A_WORD", 0)
    monkeypatch.setattr(shop, "SECONDS_TO_ANSWER", 0)
    DurableTasksDurability.from_agent(support).register_model("scripted", scripted.model)
    with support.override(model="scripted"):
        yield


@pytest.fixture
def customer(client, django_user_model):
    """A signed-in client with no permissions."""
    client.force_login(django_user_model.objects.create_user("customer"))
    return client


@pytest.fixture
def url():
    return reverse("assistant:chat", args=[uuid4()])


@pytest.fixture
def ask(customer, url, durable):
    def post(text, token=None):
        customer.post(url, {"text": text, "token": token or uuid4()})
        return Turn.objects.last()

    return post


@pytest.fixture
def stop(customer):
    return lambda turn: customer.post(reverse("assistant:stop", args=[turn.pk]))


@pytest.fixture
def decide(admin_client):
    def post(refund, state):
        address = reverse("assistant:decide", args=[refund.pk])
        return admin_client.post(address, {"state": state}, follow=True)

    return post


@pytest.fixture
def refund(ask, durable):
    """One that waits for a decision."""
    turn = ask("Refund order 1001")
    durable.drain()
    return turn.refunds.get()
