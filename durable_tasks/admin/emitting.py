"""Emitting an event by hand: fill it in, see who would receive it, confirm."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.models import ADDITION
from django.db import transaction
from django.http import HttpResponse, HttpResponseRedirect
from django.utils.crypto import salted_hmac
from django.utils.html import format_html
from django.views.decorators.debug import sensitive_variables

from durable_tasks import conf
from durable_tasks.admin.event_form import EventForm
from durable_tasks.admin.paging import number
from durable_tasks.admin.screen import Screen
from durable_tasks.events import matching
from durable_tasks.events.drafts import draft
from durable_tasks.events.mismatches import Sieve
from durable_tasks.insight import event_log, history, stored
from durable_tasks.insight.branches import Branch
from durable_tasks.insight.words import counted
from durable_tasks.models import EmittedEvent, Execution, Step
from durable_tasks.storage import outbox
from durable_tasks.storage.rows import NewEvent
from durable_tasks.values.classes import EVENT_CLASSES
from durable_tasks.values.previews import short_name

_MAX_LISTED = 10


@sensitive_variables()
def view(screen: Screen) -> HttpResponse:
    """The event is given by `name`, or by the `record` of a wait and its `branch`."""
    screen.require(EmittedEvent, "emit_event")
    request = screen.request
    request.sensitive_post_parameters = "__ALL__"  # type: ignore[attr-defined]
    wait, branch = _origin(screen)
    name = branch.event_name if branch else request.GET.get("name", "")
    if name not in EVENT_CLASSES:
        names = sorted(EVENT_CLASSES)
        return screen.render(
            "choose_event", "Events", title="Emit an event", names=names, name=name
        )

    data = request.POST if request.method == "POST" else None
    form = EventForm(EVENT_CLASSES[name], data, draft(branch.conditions) if branch else {})
    back = screen.url("execution_change", wait.execution_id) if wait else ""
    review = None
    if form.is_valid():
        # An edit made after the review changes the seal, and so is reviewed in its turn.
        seal = salted_hmac(__name__, ascii(form.prepared), algorithm="sha256").hexdigest()
        if request.POST.get("confirm") == seal:
            return _emit(screen, form.prepared, back)
        review = _review(form.prepared, branch) | {"seal": seal}
    return screen.render(
        "emit",
        "Events",
        title=f"Emit {short_name(name)}",
        form=form,
        wait=wait,
        branch=branch,
        review=review,
        back=back or screen.url("emittedevent_changelist"),
    )


def _origin(screen: Screen) -> tuple[Step | None, Branch | None]:
    if (record_id := number(screen.request, "record")) is None:
        return None, None
    screen.require(Execution)
    for entry in history.read(list(Step.objects.filter(id=record_id))):
        for branch in entry.branches:
            if branch.name == screen.request.GET.get("branch") and branch.event_name:
                return entry.step, branch
    return None, None


def _review(event: NewEvent, branch: Branch | None) -> dict[str, Any]:
    listeners = event_log.listeners(event.name, event.payload)
    facts = matching.read_payload(event.payload)
    return {
        "event": stored.delivery(event.name, event.payload).code,
        "listeners": listeners.found[:_MAX_LISTED],
        "how_many": counted(len(listeners.found), "open subscription", capped=listeners.capped),
        "mismatches": Sieve(branch.conditions).mismatches(facts) if branch else [],
        "triggered": event_log.triggered(event.name, event.payload),
        "original": event_log.holder_of(event.name, event.dedupe_key),
    }


def _emit(screen: Screen, event: NewEvent, back: str) -> HttpResponse:
    with transaction.atomic(using=conf.get().database):
        emitted = EmittedEvent(id=outbox.insert_one(event), name=event.name)
        screen.log(
            [emitted], ADDITION, f"Emitted {stored.delivery(event.name, event.payload).code}."
        )
    url = screen.url("emittedevent_change", emitted.id)
    messages.success(screen.request, format_html('Emitted <a href="{}">{}</a>.', url, emitted))
    return HttpResponseRedirect(back or url)
