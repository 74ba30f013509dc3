"""What an event's annotations say about its fields, with every validator left out."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from functools import lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, NewType, TypeVar, Union, get_args, get_origin
from typing import get_type_hints as type_hints

import pydantic
from pydantic import BaseModel

# Types that are a plain type and a check.
_PLAIN: dict[Any, type] = {
    pydantic.PastDate: date,
    pydantic.FutureDate: date,
    pydantic.PastDatetime: datetime,
    pydantic.FutureDatetime: datetime,
    pydantic.EmailStr: str,
}


def alternatives(annotation: Any, aliases: tuple[Any, ...] = ()) -> list[Any]:
    """The types that a value may have, with unions, aliases and `Annotated` taken off."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return alternatives(args[0], aliases)
    if origin in (Union, UnionType):
        return [kind for arg in args for kind in alternatives(arg, aliases)]
    if isinstance(annotation, NewType):
        return alternatives(annotation.__supertype__, aliases)
    if isinstance(annotation, TypeVar):
        return alternatives(annotation.__bound__ or Any, aliases)
    if type(origin or annotation).__name__ == "TypeAliasType":
        alias = origin or annotation
        if alias in aliases:  # It refers to itself.
            return [Any]
        return alternatives(_fill(alias.__value__, alias.__type_params__, args), (*aliases, alias))
    if annotation in (object, pydantic.JsonValue) or isinstance(annotation, str | ForwardRef):
        return [Any]
    if isinstance(origin, type) and args:
        return [origin[tuple(union(alternatives(arg, aliases)) for arg in args)]]  # type: ignore[index]
    if isinstance(annotation, type):
        return [_PLAIN.get(annotation, annotation)]
    return [NoneType if annotation is None else annotation]


def _fill(hint: Any, parameters: Sequence[Any], args: Sequence[Any]) -> Any:
    """The hint with a generic's arguments in place of its type variables."""
    plain = all(isinstance(parameter, TypeVar) for parameter in parameters)
    if not args or len(args) != len(parameters) or not plain:
        return hint
    given = dict(zip(parameters, args, strict=True))
    if isinstance(hint, TypeVar):
        return given.get(hint, hint)
    if get_origin(hint) in (Union, UnionType):  # Its `__parameters__` miss those of a model.
        return union([_fill(member, parameters, args) for member in get_args(hint)])
    if get_origin(hint):
        free = getattr(hint, "__parameters__", ())
    else:
        free = getattr(hint, "__pydantic_generic_metadata__", {}).get("parameters", ())
    return hint[tuple(given.get(variable, variable) for variable in free)] if free else hint


def union(kinds: Sequence[Any]) -> Any:
    return kinds[0] if len(kinds) == 1 else Union[tuple(kinds)]  # noqa: UP007


def is_a(kind: Any, bases: type | tuple[type, ...]) -> bool:
    cls = get_origin(kind) or kind
    return isinstance(cls, type) and issubclass(cls, bases)


def declared_fields(kind: Any) -> Mapping[str, list[Any]] | None:
    """The fields of a model, dataclass or TypedDict. None for any other type."""
    cls = get_origin(kind) or kind
    if not isinstance(cls, type):
        return None
    return _declared_fields(cls, get_args(kind) if hasattr(cls, "__parameters__") else ())


@lru_cache(maxsize=4096)
def _declared_fields(cls: type, args: tuple[Any, ...]) -> Mapping[str, list[Any]] | None:
    if issubclass(cls, BaseModel):
        cls.model_rebuild()  # Resolves annotations that named a class defined later.
        return {
            name: _with_default(field.annotation, field.default)
            for name, field in cls.model_fields.items()
        }
    if dataclasses.is_dataclass(cls):
        hints = _filled_hints(cls, args)
        return {f.name: _with_default(hints[f.name], f.default) for f in dataclasses.fields(cls)}
    if hasattr(cls, "__required_keys__"):
        return {
            name: alternatives(hint) + ([] if name in cls.__required_keys__ else [NoneType])
            for name, hint in _filled_hints(cls, args).items()
        }
    return None


def _with_default(annotation: Any, default: object) -> list[Any]:
    # Defaults are not validated, so `note: str = None` does hold nulls.
    return alternatives(annotation) + ([NoneType] if default is None else [])


def _filled_hints(cls: type, args: tuple[Any, ...]) -> dict[str, Any]:
    parameters = getattr(cls, "__parameters__", ())
    return {name: _fill(hint, parameters, args) for name, hint in _hints(cls).items()}


def _hints(cls: type) -> dict[str, Any]:
    try:
        return type_hints(cls)
    except NameError:  # An annotation names something local to a function.
        return {
            name: hint
            for base in reversed(cls.__mro__)
            for name, hint in getattr(base, "__annotations__", {}).items()
        }


def field_names_at(cls: type, location: Sequence[str | int]) -> list[str]:
    """The fields of whatever sits at the location of a validation error."""
    kinds: list[Any] = [cls]
    for step in location:
        inner = [k for kind in kinds for k in (declared_fields(kind) or {}).get(str(step), ())]
        items = [k for kind in kinds for arg in get_args(kind) for k in alternatives(arg)]
        kinds = inner or items or kinds
    return [name for kind in kinds for name in declared_fields(kind) or ()]
