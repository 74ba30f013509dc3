"""Turns the payment provider's notice into an event."""

import hmac

from django.conf import settings
from django.core.exceptions import BadRequest, PermissionDenied
from django.utils.crypto import constant_time_compare
from pydantic import BaseModel, Field, ValidationError

from durable_tasks import emit
from example_project.orders.events import PaymentReceived


class Notice(BaseModel):
    """The provider's format, apart from the event so that each can change alone."""

    order_id: int
    reference: str = Field(pattern=r"^[\w-]{1,100}$")


def sign(body: bytes) -> str:
    return hmac.new(settings.PAYMENT_WEBHOOK_SECRET.encode(), body, "sha256").hexdigest()


def receive(body: bytes, signature: str) -> None:
    if not constant_time_compare(signature, sign(body)):
        raise PermissionDenied("The signature does not match the body.")
    try:
        notice = Notice.model_validate_json(body)
    except ValidationError as error:
        raise BadRequest("Expected JSON with an order_id and a reference.") from error
    # Providers send a notice again when they are unsure that it arrived.
    event = PaymentReceived(order_id=notice.order_id, reference=notice.reference)
    emit(event, dedupe_key=notice.reference)
