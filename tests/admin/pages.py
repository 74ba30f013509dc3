"""Admin pages as a person reads them."""

import html
import re
from html.parser import HTMLParser

from django.urls import reverse
from django.utils.html import strip_tags

LIST_URL = "/admin/durable_tasks/execution/"
OVERVIEW_URL = f"{LIST_URL}overview/"
RACES_URL = f"{LIST_URL}races/"
EVENTS_URL = "/admin/durable_tasks/emittedevent/"
SCHEDULES_URL = "/admin/durable_tasks/schedule/"
EMIT_URL = f"{EVENTS_URL}emit/"


def url_of(handle, view="change"):
    return reverse(f"admin:durable_tasks_execution_{view}", args=[handle.id])


def url_of_event(event):
    return f"{EVENTS_URL}{event.id}/change/"


def link(response, label):
    """Where the first link with this text leads, or None."""
    found = re.search(f'<a [^>]*href="([^"]*)"[^>]*>{label}', response.text)
    return found and html.unescape(found[1])


def listed_on(page):
    """The ids on a page of the list of executions."""
    return [row[0].id for row in page.context["rows"]]


def messages(response):
    return [str(message) for message in response.context["messages"]]


def section(response, name):
    """The visible text of one section, on one line. Empty if the page has no such section."""
    assert response.status_code == 200
    found = re.search(f'<section [^>]*id="{name}">(.*?)</section>', response.text, re.DOTALL)
    undrawn = re.sub("<text .*?</text>", "", found[1] if found else "")
    spaced = re.sub("</(t[hd]|div)>", " ", undrawn)
    return " ".join(html.unescape(strip_tags(spaced)).split())


class _Controls(HTMLParser):
    """The names and values of a page's inputs and buttons, whether ticked or not."""

    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page.text)

    def handle_starttag(self, tag, attrs):
        if tag in ("input", "button"):
            self.found.append(dict(attrs))


def values(page, name):
    return [each.get("value", "on") for each in _Controls(page).found if each.get("name") == name]


def yes(page, **fields):
    """The address and the data that a click on a confirmation's “Yes” posts."""
    data = {
        each["name"]: each["value"]
        for each in _Controls(page).found
        if "name" in each and "value" in each
    }
    return page.wsgi_request.get_full_path(), data | fields
