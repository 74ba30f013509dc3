"""A stand-in for a shop and its carrier, both slow. Every conversation has the same orders."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal

SECONDS_TO_ANSWER = 1.5


@dataclass(frozen=True)
class Order:
    item: str
    total: Decimal
    parcel: str


ORDERS = {
    1001: Order("Desk lamp", Decimal("49.00"), "was delivered on Monday"),
    1002: Order("Office chair", Decimal("219.00"), "is at the local depot, and is due tomorrow"),
}


async def describe(order: Order) -> str:
    await asyncio.sleep(SECONDS_TO_ANSWER)
    return f"{order.item}, ${order.total}."


async def track(order: Order) -> str:
    await asyncio.sleep(SECONDS_TO_ANSWER * 1.5)
    return f"The parcel {order.parcel}."
