"""The stored format: a tree of JSON nodes, in which `{"$tag": body}` marks a non-JSON value.

Rows outlive releases. Add tags freely, but never change what an existing one means.
"""

import json
from typing import Any, TypeAlias

Node: TypeAlias = Any

# In an object's fields, the key that holds whatever is not a field.
META = "$"

_encoder = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, allow_nan=False, separators=(",", ":")
)
dump = _encoder.encode


def tag_of(node: Node) -> tuple[str, Node]:
    """The tag and the body of a tagged node; for any other, "" and the node."""
    if type(node) is dict and len(node) == 1:
        for key, body in node.items():
            if key[:1] == "$" and key != META:
                return key, body
    return "", node


def needs_escape(mapping: dict[str, Any]) -> bool:
    """Whether a user's dict, written as a JSON object, would read as something else."""
    return META in mapping or bool(tag_of(mapping)[0])


def has_surrogates(text: str) -> bool:
    if text.isascii():
        return False
    try:
        text.encode()
    except UnicodeEncodeError:
        return True
    return False
