import enum
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal, NewType
from uuid import UUID

from django.db import models
from pydantic import AfterValidator, BaseModel, Field, NaiveDatetime, PastDatetime, SecretStr
from typing_extensions import TypedDict

from durable_tasks.events.base import Event, encode_event
from durable_tasks.events.predicates import index_key, matches, read_payload

ShopId = NewType("ShopId", int)


class Tier(models.TextChoices):
    GOLD = "gold"
    IRON = "iron"


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


@dataclass
class Address:
    city: str


class Customer(BaseModel):
    tier: Tier = Tier.IRON
    age: int | None = None
    address: Address | None = None


class Source(TypedDict, total=False):
    port: int


class OrderPaid(Event):
    id: int = 1
    total: Decimal = Decimal(0)
    weight: float = 0
    note: str | None = None
    gift: bool = False
    token: UUID | None = None
    at: datetime | None = None
    local: NaiveDatetime | None = None
    placed: PastDatetime | None = None
    day: date | None = None
    took: timedelta | None = None
    customer: Customer | None = None
    level: Level = Level.LOW
    status: Literal["new", "paid"] = "new"
    version: Literal[1, 2] = 1
    quantity: int = Field(default=-1, gt=0)
    code: Annotated[str, AfterValidator(lambda code: f"#{code}")] = ""
    codes: list[Annotated[int, AfterValidator(abs)]] = []
    shop: ShopId = ShopId(0)
    counts: dict[str, int] = {}
    source: Source = {}
    meta: Any = None
    from_: str = ""
    card: SecretStr | None = None


def delivered(event_filter, event):
    """Whether the filter matches. If it does, the index must lead to it too."""
    facts = read_payload(encode_event(event))
    matched = matches(event_filter.conditions, facts)
    if matched:
        assert index_key(event_filter.name, event_filter.shape, facts) == event_filter.index_key
    return matched
