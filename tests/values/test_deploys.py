"""Values stored by one version of the user's code and read by the next."""

import enum
import sys
from dataclasses import field, make_dataclass

import pytest
from pydantic import create_model

from durable_tasks.exceptions import SerializationError
from durable_tasks.values.codec import decode, encode
from tests.values import samples
from tests.values.samples import Box, Colour, Line, Point, Size


def test_a_dataclass_may_gain_fields_with_defaults_and_lose_others(monkeypatch):
    stored = encode(Point(1, y=Line(2)))
    fields = ["x", ("z", int, 5), ("tags", list, field(default_factory=list))]
    monkeypatch.setattr(samples, "Point", make_dataclass("Point", fields, slots=True))
    monkeypatch.delattr(samples, "Line")
    assert decode(stored) == samples.Point(1, 5, [])


def test_a_model_may_gain_fields_with_defaults_and_lose_others(monkeypatch):
    stored = encode(Box(content=Line(2)))
    monkeypatch.setattr(samples, "Box", create_model("Box", tags=(list, [])))
    monkeypatch.delattr(samples, "Line")
    decode(stored).tags.append("not shared")
    assert decode(stored) == samples.Box()
    assert decode(stored).tags == []


def test_an_added_field_of_a_pydantic_dataclass_gets_the_default_inside_its_field():
    assert decode('{"$dataclass":["tests.values.samples:Checked",{}]}').count == 3


@pytest.mark.parametrize(
    ("old", "new"),
    [(Line(1), make_dataclass("Line", ["tax"])), (Box(), create_model("Box", tax=(int, ...)))],
)
def test_a_field_added_without_a_default_is_named(monkeypatch, old, new):
    stored = encode(old)
    monkeypatch.setattr(samples, new.__name__, new)
    with pytest.raises(SerializationError, match=r"no 'tax'.*Give that field a default"):
        decode(stored)


def test_an_enum_member_survives_renumbering_and_a_text_one_renaming(monkeypatch):
    stored = encode([Colour.RED, Size.SMALL])
    monkeypatch.setattr(samples, "Colour", enum.Enum("Colour", ["BLUE", "RED"]))
    monkeypatch.setattr(samples, "Size", enum.Enum("Size", {"PETITE": "s"}))
    assert decode(stored) == [samples.Colour.RED, samples.Size.PETITE]


def test_a_removed_member_is_not_taken_for_the_one_that_got_its_number(monkeypatch):
    stored = encode(Colour.RED)
    monkeypatch.setattr(samples, "Colour", enum.Enum("Colour", ["BLUE"]))
    with pytest.raises(SerializationError, match="no member 'RED'"):
        decode(stored)


def test_reading_never_imports(tmp_path, monkeypatch):
    (tmp_path / "not_imported.py").write_text("from tests.values.samples import Line")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(SerializationError, match=r"not_imported\.Line is not an imported"):
        decode('{"$dataclass":["not_imported:Line",{"price":1}]}')
    assert "not_imported" not in sys.modules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"$enum":["builtins:int",null,"1"]}', "not an imported enum"),
        ('{"$enum":["int",null,"1"]}', "another kind of class"),
        ('{"$model":["tests.values.samples:Line",{}]}', "another kind of class"),
        ('{"$future":1}', "Upgrade"),
        ('{"$uuid":"x"}', "was not edited"),
        ("{", "was not edited"),
    ],
)
def test_text_that_cannot_be_read_gives_a_serialization_error(text, message):
    with pytest.raises(SerializationError, match=message):
        decode(text)
