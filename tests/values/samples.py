"""Classes to store. They sit at the top of a module, as stored classes must."""

import enum
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import pydantic
from django.db import models
from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, RootModel, SecretStr

T = TypeVar("T")


class Colour(enum.Enum):
    RED = 1
    GREEN = "green"
    ODD = frozenset({1})


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Size(models.TextChoices):
    SMALL = "s", "Small"


class Pair(NamedTuple):
    left: int


@dataclass
class Line:
    price: Any


@dataclass(frozen=True, slots=True)
class Point:
    x: Any
    y: int = field(default=0, kw_only=True)


@dataclass
class Doubling:
    amount: int
    label: str = field(init=False)
    never_set: int = field(init=False, repr=False, compare=False)

    def __post_init__(self):
        self.amount *= 2
        self.label = f"#{self.amount}"
        self.undeclared = self.amount + 1

    @cached_property
    def unstorable(self):
        return {self.amount}


class Cents:
    def __get__(self, instance, owner):
        return 0 if instance is None else instance._cents

    def __set__(self, instance, value):
        instance._cents = value * 100


@dataclass
class Price:
    cents: Cents = Cents()


@dataclass
class Crate(Generic[T]):
    item: T


@dataclass
class Bag(dict):
    label: str = ""


@pydantic.dataclasses.dataclass
class Checked:
    count: int = Field(default=3, gt=0)


class Box(BaseModel):
    content: Any = None


class Account(BaseModel):
    model_config = ConfigDict(extra="allow")

    user_name: str = Field(alias="userName")
    password: SecretStr = SecretStr("")
    note: str = Field(default="", exclude=True)
    _visits: Any = PrivateAttr(default=0)

    @pydantic.field_validator("user_name")
    @classmethod
    def prefix(cls, value):
        return f"@{value}"


class Page(BaseModel, Generic[T]):
    items: list[T]


class Numbers(RootModel[list[int]]):
    pass


class Tagged(RootModel[int]):
    _tag: str = "none"


class Outer:
    @dataclass
    class Inner:
        value: int
