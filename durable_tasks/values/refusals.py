"""Why a value cannot be stored, where it sits, and what to store instead."""

from collections.abc import Iterator, Mapping, Set
from inspect import isawaitable

from django.db.models import Manager, Model, QuerySet
from django.utils.functional import LazyObject

from durable_tasks.exceptions import SerializationError

MAX_DEPTH = 100


class Refusal(Exception):
    """Gathers its path on the way out, so that the happy path tracks none."""

    def __init__(self, what: str, fix: str) -> None:
        self.what = what
        self.fix = fix
        self.trail: list[tuple[str, int]] = []

    def inside(self, container: object, step: str) -> None:
        self.trail.append((step, id(container)))

    def at(self, root: str) -> SerializationError:
        path = root + "".join(step for step, _ in reversed(self.trail))
        return SerializationError(f"Cannot store {self.what} at {path}. {self.fix}")


class TooDeep(Refusal):
    def __init__(self) -> None:
        super().__init__(f"a value nested over {MAX_DEPTH} levels deep", "Flatten it.")

    def at(self, root: str) -> SerializationError:
        containers = [container for _, container in reversed(self.trail)]
        for depth, container in enumerate(containers):
            if container in containers[:depth]:
                self.what, self.fix = "a value that contains itself", "Break the cycle."
                self.trail = self.trail[-depth:]
                break
        else:
            self.trail = [("...", 0), *self.trail[-5:]]
        return super().at(root)


def unsupported(value: object) -> Refusal:
    """Looks only at the type: the `repr` of a queryset or a lazy object would run a query."""
    cls = type(value)
    what = f"a value of type {cls.__name__}"
    for bases, fix in _FIXES:
        if issubclass(cls, bases):
            return Refusal(what, fix)
    if isawaitable(value):
        return Refusal(what, "Await it and pass what it returns.")
    for base in cls.__mro__[1:]:
        if base.__name__ in _EXACT_ONLY:
            return Refusal(
                what, f"It would come back as a plain {base.__name__}: convert it to one first."
            )
    return Refusal(
        what, "Convert it to JSON's types (a str, say), a dataclass or a pydantic model."
    )


_FIXES: list[tuple[type | tuple[type, ...], str]] = [
    (Model, "It is a model instance: pass its pk and load it again."),
    (
        (QuerySet, Manager),
        "It is a queryset: for each row pass its pk, with list(rows.values_list('pk', flat=True)).",
    ),
    (LazyObject, "It is a lazy object: pass what it stands for, or for a user pass its pk."),
    (Set, "Its order may change between processes: use sorted()."),
    (tuple, "It would come back as a plain tuple: use tuple(), or a dataclass to keep the names."),
    (Mapping, "Use dict()."),
    ((bytearray, memoryview), "Use bytes()."),
    ((Iterator, range), "Use list()."),
]
_EXACT_ONLY = {
    *("str", "int", "float", "bytes", "list", "Decimal", "UUID"),
    *("datetime", "date", "time", "timedelta", "SecretStr", "SecretBytes", "Secret"),
}
