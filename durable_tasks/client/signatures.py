"""What a task can be started with. Where a decorator supplies arguments, that is not its body's."""

import ast
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import Parameter, Signature
from textwrap import dedent
from types import FunctionType
from typing import Any, NamedTuple

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Uncertain(Signature):
    """Any of these parameters may be supplied by a decorator, so none counts as missing."""

    bind = Signature.bind_partial


class _Supplied(NamedTuple):
    """What a wrapper passes to the function that it wraps, beside `*args` and `**kwargs`."""

    positional: int
    keywords: frozenset[str]


def called_with(func: Callable[..., Any]) -> Signature:
    """Like `inspect.signature`, which takes every `functools.wraps` wrapper to change nothing."""
    if not hasattr(func, "__wrapped__") or hasattr(func, "__signature__"):
        return inspect.signature(func)
    if inspect.ismethod(func):
        return _without(called_with(func.__func__), _Supplied(1, frozenset()))
    inner = called_with(func.__wrapped__)
    if type(func) is not FunctionType:
        return Uncertain(list(inner.parameters.values()))
    own = inspect.signature(func, follow_wrapped=False)
    variadic = {p.kind: p.name for p in own.parameters.values() if p.kind in _VARIADIC}
    if not variadic:
        return own
    with suppress(OSError, SyntaxError, TypeError, ValueError):
        tree = ast.parse(dedent(inspect.getsource(func.__code__)))
        args, kwargs = map(variadic.get, _VARIADIC)
        (supplied,) = {_read(call, args, kwargs) for call in _calls_of_wrapped(func, tree)}
        joined = _join(own, _without(inner, supplied))
        if isinstance(inner, Uncertain) or _may_change(tree, args, kwargs):
            return Uncertain(joined)
        return Signature(joined, return_annotation=inner.return_annotation)
    return Uncertain(list(inner.parameters.values()))


def required(signature: Signature) -> int:
    parameters = signature.parameters.values()
    return sum(p.default is p.empty and p.kind not in _VARIADIC for p in parameters)


def _calls_of_wrapped(wrapper: Any, tree: ast.AST) -> list[ast.Call]:
    cells = zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True)
    names = {name for name, cell in cells if cell.cell_contents is wrapper.__wrapped__}
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names
    ]


def _read(call: ast.Call, args: str | None, kwargs: str | None) -> _Supplied:
    """Raises `ValueError` unless it is like `body(a, b, *args, c=c, **kwargs)`."""
    plain = [arg for arg in call.args if not isinstance(arg, ast.Starred)]
    rest = [*call.args[len(plain) :], *(each for each in call.keywords if each.arg is None)]
    expected = [stars + name for stars, name in (("*", args), ("**", kwargs)) if name]
    if list(map(ast.unparse, rest)) != expected:
        raise ValueError(ast.unparse(call))
    return _Supplied(len(plain), frozenset(each.arg for each in call.keywords if each.arg))


def _may_change(tree: ast.AST, args: str | None, kwargs: str | None) -> bool:
    """Whether `args` is assigned to, or `kwargs` is used for anything but passing it on."""
    nodes = list(ast.walk(tree))
    passed_on = [node.value for node in nodes if isinstance(node, ast.keyword) and not node.arg]
    return any(
        (node.id == args and isinstance(node.ctx, ast.Store))
        or (node.id == kwargs and node not in passed_on)
        for node in nodes
        if isinstance(node, ast.Name)
    )


def _without(signature: Signature, supplied: _Supplied) -> Signature:
    def stand_in(*args: Any, **kwargs: Any) -> None: ...

    stand_in.__signature__ = signature  # type: ignore[attr-defined]
    given = partial(stand_in, *range(supplied.positional), **dict.fromkeys(supplied.keywords))
    left = inspect.signature(given)
    return left.replace(
        parameters=[p for p in left.parameters.values() if p.name not in supplied.keywords]
    )


def _join(own: Signature, rest: Signature) -> list[Parameter]:
    """The wrapper's named parameters, with the rest in place of its `*args` and `**kwargs`."""
    named = [p for p in own.parameters.values() if p.kind not in _VARIADIC]
    if any(p.kind is p.POSITIONAL_ONLY for p in rest.parameters.values()):
        named = [p.replace(kind=p.POSITIONAL_ONLY) if p.kind in _POSITIONAL else p for p in named]
    return sorted([*named, *rest.parameters.values()], key=lambda p: p.kind)
