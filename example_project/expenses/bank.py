"""A stand-in for a payment provider's API. Like the real ones, it honours idempotency keys."""

import time
from decimal import Decimal

from django.conf import settings
from django.db.models import F

from example_project.expenses.models import BankTransfer


def transfer(amount: Decimal, *, idempotency_key: str) -> str:
    """Send the money, unless this key has sent it already, and return the reference."""
    sent, created = BankTransfer.objects.get_or_create(
        idempotency_key=idempotency_key, defaults={"amount": amount}
    )
    if not created:
        BankTransfer.objects.filter(pk=sent.pk).update(requests=F("requests") + 1)
    # The money has moved, and the caller does not know yet: the worst moment to crash.
    time.sleep(settings.BANK_DELAY_SECONDS)
    return f"TR-{sent.pk:06}"
