"""Admin pages as a person reads them."""

import html
import re

from django.urls import reverse
from django.utils.html import strip_tags

LIST_URL = "/admin/durable_tasks/execution/"


def url_of(handle, view="change"):
    return reverse(f"admin:durable_tasks_execution_{view}", args=[handle.id])


def section(response, name):
    """The visible text of one section, on one line. Empty if the page has no such section."""
    assert response.status_code == 200
    found = re.search(f'<section [^>]*id="{name}">(.*?)</section>', response.text, re.DOTALL)
    spaced = re.sub("</(t[hd]|div)>", " ", found[1] if found else "")
    return " ".join(html.unescape(strip_tags(spaced)).split())
