"""From a Python value to its tree."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum, Flag
from typing import Any

from django.utils.functional import Promise
from django.utils.safestring import SafeString
from pydantic import BaseModel, Secret, SecretBytes, SecretStr

from durable_tasks.parsing import show
from durable_tasks.values.classes import reference_to
from durable_tasks.values.refusals import MAX_DEPTH, Refusal, TooDeep, unsupported
from durable_tasks.values.scalars import PACKERS, packer_for_stand_in
from durable_tasks.values.state import Values, split_dataclass, split_model
from durable_tasks.values.tree import META, Node, dump, has_surrogates, needs_escape

SECRETS: dict[str, type] = {cls.__name__: cls for cls in (SecretStr, SecretBytes, Secret)}


def pack(value: Any, depth: int = 0) -> Node:
    """Raises `Refusal` for what would not come back the same."""
    cls = type(value)
    if value is None or cls is bool or (cls is str and value.isascii()):
        return value
    if packer := PACKERS.get(cls):
        return packer(value)
    if depth >= MAX_DEPTH:
        raise TooDeep
    depth += 1
    if cls is dict:
        return _pack_dict(value, depth)
    if cls is list:
        return pack_items(value, depth)
    if cls is tuple:
        return {"$tuple": pack_items(value, depth)}
    return _pack_instance(value, cls, depth)


def pack_items(items: Iterable[Any], depth: int) -> list[Node]:
    nodes = []
    try:
        for item in items:
            nodes.append(pack(item, depth))
    except Refusal as refusal:
        refusal.inside(items, f"[{len(nodes)}]")
        raise
    return nodes


def pack_model(model: BaseModel, depth: int) -> Node:
    """A model's fields, without its class."""
    return _pack_state(model, *split_model(model), depth)


def _pack_dict(mapping: dict[Any, Any], depth: int) -> Node:
    for key in mapping:
        if type(key) is not str or has_surrogates(key):
            return {"$dict": _pack_pairs(mapping, depth)}
    if needs_escape(mapping):
        return {"$dict": _pack_pairs(mapping, depth)}
    node = {}
    try:
        for key, item in mapping.items():
            node[key] = pack(item, depth)
    except Refusal as refusal:
        refusal.inside(mapping, _subscript(key))
        raise
    return node


def _pack_pairs(mapping: dict[Any, Any], depth: int) -> list[Node]:
    pairs: list[Node] = []
    for key, item in mapping.items():
        pair = []
        try:
            pair.append(pack(key, depth))
            pair.append(pack(item, depth))
        except Refusal as refusal:
            refusal.inside(mapping, _subscript(key) if pair else f".keys()[{len(pairs)}]")
            raise
        pairs.append(pair)
    return pairs


def _subscript(key: object) -> str:
    plain = type(key) is str and len(key) < 100 and not has_surrogates(key)
    return f"[{dump(key) if plain else show(key)}]"


def _pack_instance(value: Any, cls: type, depth: int) -> Node:
    # `issubclass`, because `isinstance` would make a lazy object load what it stands for.
    if issubclass(cls, BaseModel):
        return {"$model": [reference_to(cls), pack_model(value, depth)]}
    if issubclass(cls, Enum):
        return {"$enum": _pack_member(value, depth)}
    if is_dataclass(cls):
        return {
            "$dataclass": [reference_to(cls), _pack_state(value, *split_dataclass(value), depth)]
        }
    if cls is OrderedDict:
        return {"$ordereddict": _pack_pairs(value, depth)}
    if SECRETS.get(cls.__name__) is cls:
        return {"$secret": [cls.__name__, pack(value.get_secret_value(), depth)]}
    # A lazy value has the methods of the type that it promises.
    if issubclass(cls, SafeString) or (issubclass(cls, Promise) and hasattr(cls, "casefold")):
        return pack(str.__str__(str(value)))
    if packer := packer_for_stand_in(cls):
        return packer(value)
    raise unsupported(value)


def _pack_member(member: Enum, depth: int) -> Node:
    cls = type(member)
    if isinstance(member, Flag):  # A combination of flags has no name.
        return [reference_to(cls), None, pack(member.value)]
    if cls.__members__.get(member.name) is not member:
        raise Refusal(f"a {cls.__name__} that is not a declared member", "Pass its value.")
    body = [reference_to(cls), member.name]
    with suppress(Refusal):  # The name is enough to come back; filters compare the value.
        body.append(pack(member.value, depth))
    return body


def _pack_state(instance: object, fields: Values, rest: Values, depth: int) -> Node:
    node = {}
    try:
        for name, value in fields.items():
            node[name] = pack(value, depth)
    except Refusal as refusal:
        refusal.inside(instance, f".{name}")
        raise
    if rest:
        try:
            node[META] = {part: pack(value, depth - 1) for part, value in rest.items()}
        except Refusal as refusal:
            if refusal.trail:  # To the user these are attributes, not entries of a dict.
                refusal.inside(instance, "." + refusal.trail.pop()[0].strip('["]'))
            raise
    return node
