import pytest
from django.contrib.admin.models import LogEntry
from django.test import Client

from durable_tasks import Event, PermanentError, emit, task
from durable_tasks.models import EmittedEvent, Execution
from tests.admin.pages import (
    EMIT_URL,
    EVENTS_URL,
    LIST_URL,
    OVERVIEW_URL,
    RACES_URL,
    url_of,
    url_of_event,
)

VIEW = ("view_execution", "view_emittedevent")
ACTIONS = {"retry": "retry_execution", "cancel": "cancel_execution", "run-now": "run_execution_now"}


class Whispered(Event):
    text: str


@task
def listening(ctx):
    ctx.wait_for_event("go", Whispered.where(text="go"))


@task
def failing(ctx):
    raise PermanentError("no")


@task
def confidential(ctx, text):
    pass


@pytest.fixture
def handle(db):
    return confidential.start("the plans")


@pytest.fixture
def event(db):
    emit(Whispered(text="the password"))
    return EmittedEvent.objects.get()


def test_visitor_is_sent_to_log_in(client, handle, event):
    actions = [f"{LIST_URL}{slug}/" for slug in ACTIONS]
    for url in (LIST_URL, url_of(handle), OVERVIEW_URL, RACES_URL, EVENTS_URL, EMIT_URL, *actions):
        assert client.get(url).url.startswith("/admin/login/")


def test_executions_and_events_each_take_their_view_permission(staff_with, handle, event):
    def statuses(*permissions):
        client = staff_with(*permissions)
        of_executions = (
            LIST_URL,
            url_of(handle),
            url_of(handle, "history"),
            OVERVIEW_URL,
            RACES_URL,
        )
        of_events = (EVENTS_URL, url_of_event(event))
        return [
            {client.get(url).status_code for url in urls} for urls in (of_executions, of_events)
        ]

    assert statuses() == [{403}, {403}]
    assert statuses("view_execution") == [{200}, {403}]
    assert statuses("view_emittedevent") == [{403}, {200}]


def test_one_view_permission_does_not_show_what_the_other_guards(durable, staff_with):
    handle = listening.start()
    durable.drain()
    emit(Whispered(text="the password"))
    durable.drain()
    assert "the password" in staff_with(*VIEW).get(url_of(handle)).text
    assert "the password" not in staff_with("view_execution").get(url_of(handle)).text

    emit(Whispered(text="go"))
    durable.drain()

    url = url_of_event(EmittedEvent.objects.latest("id"))
    assert str(handle.id) in staff_with(*VIEW).get(url).text
    assert str(handle.id) not in staff_with("view_emittedevent").get(url).text


@pytest.mark.parametrize("granted", [None, *ACTIONS, "emit"])
def test_action_is_offered_and_accepted_only_with_its_own_permission(durable, staff_with, granted):
    targets = {"retry": failing.start(), "cancel": listening.start()}
    durable.drain()
    targets["run-now"] = confidential.using(delay="1h").start("")
    permissions = ACTIONS | {"emit": "emit_event"}
    client = staff_with(*VIEW, *([permissions[granted]] if granted else []))

    pages = [LIST_URL, EVENTS_URL, *map(url_of, targets.values())]
    text = "".join(client.get(url).text for url in pages)
    offered = {slug for slug in permissions if f"/{slug}/" in text}
    answers = {
        slug: client.post(f"{LIST_URL}{slug}/", {"id": target.id, "confirm": "yes"})
        for slug, target in targets.items()
    }
    answers["emit"] = client.post(f"{EMIT_URL}?name={__name__}.Whispered", {"field-text": "go"})

    accepted = {slug for slug, answer in answers.items() if answer.status_code != 403}
    assert offered == accepted == ({granted} if granted else set())
    assert LogEntry.objects.count() == (granted in ACTIONS)


def test_action_takes_a_csrf_token(admin_user, handle):
    client = Client(enforce_csrf_checks=True)
    client.force_login(admin_user)

    response = client.post(f"{LIST_URL}cancel/", {"id": handle.id, "confirm": "yes"})

    assert (response.status_code, handle.status()) == (403, "pending")


def test_events_cannot_be_added_edited_or_deleted(admin_client, event):
    urls = (f"{EVENTS_URL}add/", url_of_event(event), f"{EVENTS_URL}{event.id}/delete/", EVENTS_URL)

    assert {admin_client.post(url, {"post": "yes"}).status_code for url in urls} == {403}


def test_not_even_a_superuser_can_add_edit_or_delete(admin_client, handle):
    before = list(Execution.objects.values())

    refused = [
        admin_client.get(f"{LIST_URL}add/"),
        admin_client.post(f"{LIST_URL}add/", {"id": handle.id}),
        admin_client.post(url_of(handle), {"status": "failed"}),
        admin_client.post(url_of(handle), {"_saveasnew": "1"}),
        admin_client.get(url_of(handle, "delete")),
        admin_client.post(url_of(handle, "delete"), {"post": "yes"}),
    ]
    admin_client.post(
        LIST_URL, {"action": "delete_selected", "_selected_action": handle.id, "post": "yes"}
    )

    assert {response.status_code for response in refused} == {403}
    assert list(Execution.objects.values()) == before
