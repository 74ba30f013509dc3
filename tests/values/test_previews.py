from datetime import date, timedelta
from decimal import Decimal

import pytest
from pydantic import Secret, SecretBytes, SecretStr

from durable_tasks.values.codec import encode, preview
from tests.values.samples import Access, Account, Box, Line, Page, Size


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"a": [None, True], 1: (b"x",)}, "{'a': [None, True], 1: (b'x',)}"),
        ({"$": 1}, "{'$': 1}"),
        (Line(Decimal("1.50")), "Line(price=Decimal('1.50'))"),
        (Page[Box](items=[Box()]), "Page[Box](items=[Box(content=None)])"),
        ([Size.SMALL, Access(3)], "[Size.SMALL, Access(3)]"),
        ([date(2026, 1, 2), timedelta(minutes=90)], "[date('2026-01-02'), timedelta('1h 30m')]"),
        ("\x1b[2J\0\ud800", r"'\x1b[2J\x00\ud800'"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_preview_reads_like_python(value, shown):
    assert preview(encode(value)) == shown


def test_a_preview_needs_no_classes():
    assert preview('{"$model":["gone.away:Order",{"id":1}]}') == "Order(id=1)"


def test_secrets_are_masked_wherever_they_sit():
    secrets = [Account(userName="a", password="hunter2"), {SecretStr("hunter2"): Secret("hunter2")}]
    assert "hunter2" not in preview(encode(secrets))
    assert preview(encode(SecretBytes(b"hunter2"))) == "SecretBytes('**********')"


@pytest.mark.parametrize(
    "text", ["", '{"$secret":["SecretStr","hunter2"', '{"$model":7}', "[" * 100_000], ids=len
)
def test_damaged_text_neither_raises_nor_shows(text):
    assert preview(text) == "<unreadable>"


def test_a_long_preview_is_cut():
    assert preview(encode("a" * 100), max_length=5) == "'aaa…"
