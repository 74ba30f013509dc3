"""Names and keys: text that goes into an indexed column exactly as given."""

from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import show, suggest

__all__ = ["check_name", "suggest"]


def check_name(value: object, what: str, max_bytes: int = 500) -> str:
    """Return `value` as an exact `str`, or say why it cannot be a name."""
    if not issubclass(type(value), str):
        raise InvalidValue(
            f"{what} must be text, not the {type(value).__name__} {show(value)}. Pass a str."
        )
    # Not `str(value)`: for a member of a `(str, Enum)` class that gives "Class.MEMBER".
    name = str.__str__(value)
    if not name:
        raise InvalidValue(f"{what} is empty. Give it at least one character.")
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        raise InvalidValue(
            f"{what} {show(name)} holds a lone surrogate, which PostgreSQL cannot store. Remove it."
        ) from None
    if "\0" in name:
        raise InvalidValue(
            f"{what} {show(name)} holds a NUL, which PostgreSQL cannot store. Remove it."
        )
    if size > max_bytes:
        raise InvalidValue(
            f"{what} {show(name)} is {size:,} bytes long, and the limit is {max_bytes:,}. "
            "Shorten it, or use a hash of it."
        )
    return name
