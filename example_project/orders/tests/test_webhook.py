import json

import pytest
from django.test import Client
from django.urls import reverse

from durable_tasks.models import EmittedEvent
from example_project.orders.webhooks import sign


def deliver(body, signature=None):
    provider = Client(enforce_csrf_checks=True)
    headers = {"X-Signature": sign(body) if signature is None else signature}
    url = reverse("orders:webhook")
    return provider.post(url, body, "application/json", headers=headers).status_code


def test_signed_notice_pays_the_order_and_may_be_repeated(place, durable):
    order = place()
    body = json.dumps({"order_id": order.pk, "reference": "PAY-1", "currency": "usd"}).encode()

    assert [deliver(body), deliver(body)] == [204, 204]
    durable.drain()

    order.refresh_from_db()
    assert (order.status, order.payment_reference) == ("paid", "PAY-1")


@pytest.mark.parametrize(
    ("body", "signature", "status"),
    [
        (b'{"order_id": 1, "reference": "PAY-1"}', "", 403),
        (b'{"order_id": 1, "reference": ""}', None, 400),
        (b"paid", None, 400),
    ],
)
def test_bad_notice_emits_nothing(db, body, signature, status):
    assert deliver(body, signature) == status
    assert not EmittedEvent.objects.exists()
