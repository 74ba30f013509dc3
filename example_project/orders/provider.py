"""A stand-in for a payment provider. An order has one checkout, so every call is safe to repeat."""

import json

from example_project.orders import webhooks
from example_project.orders.models import Checkout


def pay(order_id: int) -> bool:
    """Take the customer's money and send the webhook. False if the checkout is closed."""
    checkout, _ = Checkout.objects.get_or_create(
        order_id=order_id, defaults={"state": Checkout.State.PAID}
    )
    if checkout.state != Checkout.State.PAID:
        return False
    body = json.dumps({"order_id": order_id, "reference": f"PAY-{checkout.pk:06}"}).encode()
    # A real provider would POST this to the site's webhook URL.
    webhooks.receive(body, webhooks.sign(body))
    return True


def void_or_refund(order_id: int) -> bool:
    """Close the checkout for good, and return whether there was money to give back."""
    checkout, _ = Checkout.objects.get_or_create(
        order_id=order_id, defaults={"state": Checkout.State.VOID}
    )
    if checkout.state == Checkout.State.PAID:
        checkout.state = Checkout.State.REFUNDED
        checkout.save(update_fields=["state"])
    return checkout.state == Checkout.State.REFUNDED
