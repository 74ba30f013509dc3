"""Tags: what may be one, and which stored values a search for one finds."""

import re
from collections.abc import Mapping
from uuid import UUID

from durable_tasks.exceptions import InvalidValue
from durable_tasks.parsing import show
from durable_tasks.values.errors import clean_text
from durable_tasks.values.names import check_name

MAX_TAGS = 32

_INT = re.compile("-?[0-9]{1,78}")
_UUID = re.compile("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def check_tags(tags: object, name: str) -> dict[str, str | int] | None:
    """The tags as they are stored. None if there are none."""
    if not isinstance(tags, Mapping) or len(tags) > MAX_TAGS:
        raise InvalidValue(
            f"{name}={show(tags)} is not a dict of at most {MAX_TAGS} entries. "
            "Write it like {'order': 42}."
        )
    return {
        check_name(k, "a tag's name"): _storable(v, f"tags[{k!r}]") for k, v in tags.items()
    } or None


def spellings(value: object, name: str) -> list[str | int]:
    """The stored values that a search for `value` finds. A URL or a shell gives 42 as "42"."""
    text = clean_text(str(_plain(value, name)))
    if _INT.fullmatch(text):
        return [text, int(text)]
    if _UUID.fullmatch(text) and not text.islower():
        return [text, text.lower()]
    return [text]


def _storable(value: object, name: str) -> str | int:
    plain = _plain(value, name)
    return check_name(plain, name) if plain and isinstance(plain, str) else plain


def _plain(value: object, name: str) -> str | int:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and not isinstance(value, bool) and abs(value) < 2**256:
        return int(value)
    if isinstance(value, UUID):
        return str(value)
    raise InvalidValue(f"{name}={show(value)} is not text, an int or a UUID. Wrap it in str().")
