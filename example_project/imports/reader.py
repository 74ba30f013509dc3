"""Reads a CSV as spreadsheets and editors save it, or says by line what is wrong."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from django.core.exceptions import ValidationError

DELIMITERS = ",;\t|"
HEADER_WITHIN_LINES = 20
PROBLEMS_SHOWN = 10
# "12.0" is how some tools write 12. "1.000" and "1,000" are left out: they could be 1 or 1000.
WHOLE_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]00?)?")


class Row(NamedTuple):
    sku: str
    name: str
    quantity: int


def read_rows(data: bytes) -> list[Row]:
    """All of the file's rows. Raises `ValidationError` if any is wrong."""
    lines = io.StringIO(_decode(data), newline=None).readlines()
    header_line, delimiter, header = _find_header(lines)
    rows, problems = [], []
    for line, cells in _records(lines, header_line, delimiter):
        try:
            rows.append(_row(header, cells))
        except ValueError as problem:
            problems.append(f"Line {line}: {problem}")
    if len(problems) > PROBLEMS_SHOWN:
        problems[PROBLEMS_SHOWN:] = [f"And {len(problems) - PROBLEMS_SHOWN} more."]
    if problems:
        raise ValidationError(problems)
    if not rows:
        raise ValidationError(f"There are no rows under the header on line {header_line}.")
    return rows


def _decode(data: bytes) -> str:
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")
    # Guessing an older encoding could garble names unnoticed.
    if bad := re.search("[\0\ufffd]", text):
        line = len(re.findall(r"\r\n?|\n", text[: bad.start()])) + 1
        raise ValidationError(f'Line {line} is not UTF-8 text. Save the file as "CSV UTF-8".')
    return text


def _find_header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Its line, its delimiter and its names. A title may stand above it."""
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1):
        for delimiter in DELIMITERS:
            names = [name.strip().strip('"').strip().lower() for name in line.split(delimiter)]
            if all(names.count(column) == 1 for column in Row._fields):
                # Read again with the quoting rules, in case another name holds the delimiter.
                [(_, cells)] = _records(lines[:number], number - 1, delimiter)
                return number, delimiter, [cell.lower() for cell in cells]
    raise ValidationError(
        f"None of the first {HEADER_WITHIN_LINES} lines is a header "
        "that names the columns sku, name and quantity, once each."
    )


def _records(lines: list[str], skip: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record that is not blank, and the line on which it starts."""
    trimmed = (line.rstrip(" \n") + "\n" for line in lines[skip:])
    reader = csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skip + 1
    try:
        for record in reader:
            cells = [cell.replace("\N{NO-BREAK SPACE}", " ").strip() for cell in record]
            if any(cells):
                yield line, cells
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise ValidationError(f"Line {line}: check its quotation marks ({error}).") from error


def _row(header: list[str], cells: list[str]) -> Row:
    named = max(index for index, name in enumerate(header, 1) if name)
    if any(cells[named:]):
        raise ValueError("it has more cells than the header. Quote a value that holds a separator.")
    values = dict(zip(header, cells, strict=False))
    for column, longest in (("sku", 40), ("name", 120), ("quantity", 40)):
        if not values.get(column):
            raise ValueError(f"the {column} is missing.")
        if len(values[column]) > longest:
            raise ValueError(f"the {column} is longer than {longest} characters.")
    number = WHOLE_NUMBER.fullmatch(values["quantity"])
    if not number:
        raise ValueError(
            f'the quantity is "{values["quantity"]}". '
            "Write a whole number of up to 9 digits without separators, such as 1200."
        )
    return Row(values["sku"], values["name"], int(number[1]))
