"""A form with an input for each field of an event class."""

import json
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from django import forms
from pydantic import Secret, SecretBytes, SecretStr

from durable_tasks.client.emitting import prepare
from durable_tasks.events.base import Event, build_event, event_name
from durable_tasks.events.schema import declared_fields, is_a
from durable_tasks.exceptions import InvalidEvent, InvalidValue, SerializationError
from durable_tasks.protocol.parts import NewEvent
from durable_tasks.values import json_text
from durable_tasks.values.packing import pack
from durable_tasks.values.refusals import Refusal

# The class reads these from text by itself.
_AS_TEXT = {
    Decimal: "A decimal number",
    UUID: "A UUID",
    date: "Like 2026-01-31",
    datetime: "Like 2026-01-31T14:00:00Z",
    time: "Like 14:00",
    timedelta: "Like PT90S",
}


class EventForm(forms.Form):
    """The event's inputs are prefixed, so that no field's name can collide with the form's own."""

    prepared: NewEvent

    def __init__(
        self, cls: type[Event], data: Mapping[str, Any] | None, draft: Mapping[str, Any]
    ) -> None:
        super().__init__(data)
        self._class = cls
        self._kinds = declared_fields(cls) or {}
        for name, kinds in self._kinds.items():
            field = _input([kind for kind in kinds if kind is not NoneType])
            info = cls.model_fields[name]
            may_be_empty = kinds == [str] or NoneType in kinds
            field.required = info.is_required() and not may_be_empty
            field.label = name
            field.initial = _initial(field, draft.get(name))
            default = "" if info.is_required() else "Leave it empty for the default"
            field.help_text = ". ".join(
                filter(None, (info.description, str(field.help_text), default))
            )
            self.fields[f"field-{name}"] = field
        self._nulls = {name for name, value in draft.items() if value is None}
        self.fields["dedupe_key"] = forms.CharField(
            required=False, help_text="Optional. A second event with this key is not delivered."
        )

    def clean(self) -> None:
        if self.errors:
            return
        data = {}
        for name, kinds in self._kinds.items():
            value = self.cleaned_data[f"field-{name}"]
            if value not in (None, ""):
                data[name] = value
            elif self._class.model_fields[name].is_required() or name in self._nulls:
                data[name] = None if NoneType in kinds else ""
        try:
            event = build_event(event_name(self._class), data)
            self.prepared = prepare(event, self.cleaned_data["dedupe_key"] or None)
        except (InvalidEvent, InvalidValue, SerializationError) as problem:
            raise forms.ValidationError(str(problem)) from None


class _JSON(forms.CharField):
    """Django's own reads the text again to draw it, which fails on what it could not validate."""

    # An empty list or dict is a value.
    empty_values = [None, ""]

    def to_python(self, value: Any) -> Any:
        if not (text := super().to_python(value)):
            return None
        try:
            parsed = json_text.parse(text, str(self.label))
            # As deep as it will lie in the event, so that a refusal is shown beside its field.
            pack(parsed, depth=1)
        except Refusal as refusal:
            raise forms.ValidationError(str(refusal.at(str(self.label)))) from None
        except SerializationError as problem:
            raise forms.ValidationError(str(problem)) from None
        except ValueError as problem:
            raise forms.ValidationError(f"Enter valid JSON: {problem}") from None
        return parsed


def _input(kinds: list[Any]) -> forms.Field:
    kind = kinds[0] if len(kinds) == 1 else Any
    if any(is_a(one, (Secret, SecretStr, SecretBytes)) for one in kinds):
        widget = forms.PasswordInput({"autocomplete": "new-password"}, render_value=True)
        return forms.CharField(strip=False, widget=widget)
    if choices := _choices(kind):
        labels = [("", "---------")] + [(text, text) for text in choices]
        return forms.TypedChoiceField(choices=labels, coerce=choices.__getitem__)
    if kind is int:
        # Not a number input, which rounds large ids.
        return forms.IntegerField(widget=forms.TextInput({"inputmode": "numeric"}))
    if kind is float:
        return forms.FloatField()
    if kind is str or kind in _AS_TEXT:
        widget_ = forms.TextInput({"size": 50})
        return forms.CharField(
            strip=kind is not str, help_text=_AS_TEXT.get(kind, ""), widget=widget_
        )
    return _JSON(help_text="JSON", widget=forms.Textarea({"rows": 3, "cols": 50}))


def _choices(kind: Any) -> dict[str, Any]:
    if kind is bool:
        values: list[Any] = [True, False]
    elif is_a(kind, Enum):
        values = list(kind)
    else:
        values = list(get_args(kind)) if get_origin(kind) is Literal else []
    return {_label(value): value for value in values}


def _label(value: Any) -> str:
    plain = value.value if isinstance(value, Enum) else value
    return plain if isinstance(plain, str) and plain else json.dumps(plain, default=str)


def _initial(field: forms.Field, value: Any) -> Any:
    if value is not None and isinstance(field, _JSON):
        return json.dumps(value, ensure_ascii=False)
    return _label(value) if value is not None and isinstance(field, forms.ChoiceField) else value
