"""Taking dataclasses and pydantic models apart, and putting them back together.

Rebuilding skips `__init__`, `__post_init__` and validators: they have already shaped the value,
and a second pass could change it.
"""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from inspect import getattr_static, isdatadescriptor
from types import MemberDescriptorType
from typing import Any, NamedTuple, TypeAlias

from django.utils import functional
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import PydanticUndefined

from durable_tasks.exceptions import SerializationError
from durable_tasks.values.refusals import Refusal

Values: TypeAlias = dict[str, Any]

_CACHES = (cached_property, functional.cached_property)
_set = object.__setattr__


@lru_cache(maxsize=4096)
def fields_of(cls: type[Any]) -> Mapping[str, Any]:
    if issubclass(cls, BaseModel):
        return cls.model_fields
    return {field.name: field for field in dataclasses.fields(cls)}


def split_model(model: BaseModel) -> tuple[Values, Values]:
    """Its fields, and the rest of what makes it equal to another."""
    held = model.__dict__
    try:
        fields = {name: held[name] for name in fields_of(type(model))}
    except KeyError as missing:
        raise Refusal(
            f"a {type(model).__name__} that lacks its field {missing}", "Give the field a value."
        ) from None
    rest: Values = {}
    if unset := [name for name in fields if name not in model.__pydantic_fields_set__]:
        rest["unset"] = unset
    if model.__pydantic_extra__:
        rest["extra"] = model.__pydantic_extra__
    if model.__pydantic_private__:
        rest["private"] = model.__pydantic_private__
    return fields, rest


def join_model(cls: type[BaseModel], fields: Values, rest: Values) -> BaseModel:
    values: Values = {}
    for name, field in fields_of(cls).items():
        values[name] = fields[name] if name in fields else _default(cls, name, field, values)
    extra = rest.get("extra", {}) if cls.model_config.get("extra") == "allow" else None
    model = object.__new__(cls)
    _set(model, "__dict__", values)
    _set(model, "__pydantic_fields_set__", {*fields, *(extra or ())} - {*rest.get("unset", ())})
    private = _private(cls, rest.get("private", {})) if cls.__private_attributes__ else None
    # A root model has no slots for these: setting them would add to its `__dict__`.
    if not cls.__pydantic_root_model__:
        _set(model, "__pydantic_extra__", extra)
    if not cls.__pydantic_root_model__ or private is not None:
        _set(model, "__pydantic_private__", private)
    return model


def _private(cls: type[BaseModel], stored: Values) -> Values:
    private = dict(stored)
    for name, attribute in cls.__private_attributes__.items():
        if name not in private:
            factory: Any = attribute.default_factory
            default = factory() if factory else attribute.get_default()
            if default is not PydanticUndefined:
                private[name] = default
    return private


class _Layout(NamedTuple):
    slots: frozenset[str]
    # Fields behind a descriptor. What it keeps is among the other attributes.
    computed: frozenset[str]
    # Attributes that the instance makes again by itself.
    transient: frozenset[str]


@lru_cache(maxsize=4096)
def _layout(cls: type) -> _Layout:
    try:
        object.__new__(cls)
    except TypeError:
        raise Refusal(
            f"a {cls.__name__}, a dataclass that extends a built-in type,",
            "Copy its fields to a plain dataclass.",
        ) from None
    members = {name: getattr_static(cls, name, None) for name in dir(cls)}
    slots = {name for name, member in members.items() if type(member) is MemberDescriptorType}
    computed = {name for name in fields_of(cls) if isdatadescriptor(members.get(name))}
    caches = {name for name, member in members.items() if isinstance(member, _CACHES)}
    return _Layout(
        frozenset(slots), frozenset(computed - slots), frozenset({*caches, "__orig_class__"})
    )


def split_dataclass(instance: Any) -> tuple[Values, Values]:
    """Its fields, and any other attributes, such as those that `__post_init__` added."""
    cls: type = type(instance)
    layout = _layout(cls)
    fields: Values = {}
    for name in fields_of(cls):
        with suppress(AttributeError):  # An `init=False` field may never have been set.
            fields[name] = getattr(instance, name)
    held = dict(getattr(instance, "__dict__", ()))
    held.update({n: getattr(instance, n) for n in sorted(layout.slots) if hasattr(instance, n)})
    others = {
        name: value
        for name, value in held.items()
        if name in layout.computed or (name not in fields and name not in layout.transient)
    }
    return fields, {"attributes": others} if others else {}


def join_dataclass(cls: type, fields: Values, rest: Values) -> Any:
    layout = _layout(cls)
    values: Values = dict(rest.get("attributes", ()))
    for name, field in fields_of(cls).items():
        if name in layout.computed:
            continue
        if name in fields:
            values[name] = fields[name]
        elif name in values:
            continue
        elif field.default_factory is not dataclasses.MISSING:
            values[name] = field.default_factory()
        elif field.default is not dataclasses.MISSING:
            described = isinstance(field.default, FieldInfo)
            values[name] = (
                _default(cls, name, field.default, values) if described else field.default
            )
        elif field.init:
            raise _no_default(cls, name)
    instance: Any = object.__new__(cls)
    for name, value in values.items():
        if name in layout.slots:
            _set(instance, name, value)
        elif hasattr(instance, "__dict__"):
            instance.__dict__[name] = value
    return instance


def _default(cls: type, name: str, field: FieldInfo, earlier: Values) -> Any:
    if field.is_required():
        raise _no_default(cls, name)
    if getattr(field, "default_factory_takes_validated_data", False):
        return field.get_default(call_default_factory=True, validated_data=earlier)
    return field.get_default(call_default_factory=True)


def _no_default(cls: type, name: str) -> SerializationError:
    return SerializationError(
        f"Cannot read a stored {cls.__name__}: it has no {name!r}, which was added since. "
        "Give that field a default."
    )
