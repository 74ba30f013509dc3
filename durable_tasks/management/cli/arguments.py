"""A task's arguments from JSON, where annotations turn text into UUIDs, Decimals and such."""

import inspect
from types import SimpleNamespace
from typing import Any, get_type_hints

from django.core.management.base import CommandError
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from durable_tasks.client.task import Task
from durable_tasks.management.cli.terminal import as_text

# Or a dataclass would drop a misspelt field, and take its default.
_NO_EXTRAS = ConfigDict(extra="forbid")


def convert(task: Task[..., Any], given: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """An object holds them by name and a list by position. Anything else is the only one."""
    kwargs = given if isinstance(given, dict) else {}
    args = () if given is kwargs else tuple(given) if isinstance(given, list) else (given,)
    try:
        bound = task._signature.bind(None, *args, **kwargs)
    except TypeError:
        return args, kwargs  # For `start` to say what is wrong.
    names = list(bound.arguments)[1:]
    for name in names:
        parameter = task._signature.parameters[name]
        if parameter.annotation is not parameter.empty:
            hint = _hint(task, parameter)
            bound.arguments[name] = _validate(name, bound.arguments[name], hint)
    if not kwargs:
        return bound.args[1:], {}
    # Still by name, as the admin then shows them.
    positional = dict(zip(names, bound.args[1:], strict=False))
    return (), positional | bound.kwargs


def _hint(task: Task[..., Any], parameter: inspect.Parameter) -> Any:
    """One at a time: another's type, say the context's, may be imported only for type checkers."""
    alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
    names = getattr(inspect.unwrap(task.func), "__globals__", {})
    try:
        hint = get_type_hints(alone, names, include_extras=True)["it"]
    except NameError as error:
        raise CommandError(
            f"The annotation of {parameter.name!r} cannot be read: {error}. "
            "Import that outside `if TYPE_CHECKING`, or start the task from Python."
        ) from error
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple[hint, ...]  # type: ignore[valid-type]
    return dict[str, hint] if parameter.kind is parameter.VAR_KEYWORD else hint  # type: ignore[valid-type]


def _validate(name: str, value: Any, hint: Any) -> Any:
    try:
        # In a list, since pydantic takes no config beside a dataclass itself.
        return TypeAdapter(list[hint], config=_NO_EXTRAS).validate_python([value])[0]
    except PydanticUserError:
        return value
    except ValidationError as error:
        # Without the value, which may be a secret.
        problem = error.errors()[0]
        place = ".".join(map(str, (name, *problem["loc"][1:])))
        raise CommandError(as_text(f"{place} does not fit the task: {problem['msg']}.")) from None
