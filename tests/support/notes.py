"""Side effects that a test can count, from whichever process they happen in."""

import os

from tests.app.models import Note
from tests.support.waiting import until


def note(text):
    Note.objects.create(text=text, pid=os.getpid())
    return text


def notes():
    return list(Note.objects.order_by("id").values_list("text", flat=True))


def until_noted(text, count=1):
    until(lambda: Note.objects.filter(text=text).count() >= count)


def gate(name):
    """For a step: note "at <name>", then block until the test notes "open <name>"."""
    note(f"at {name}")
    until_noted(f"open {name}")
