"""For worker processes alone: importing this in a test would declare it for every later one."""

from durable_tasks import task
from tests.flow.helpers import ParcelSent
from tests.support.notes import note


@task(name="on parcel", on=ParcelSent)
def on_parcel(ctx, event):
    ctx.step("note", note, f"parcel {event.parcel}")


@task(name="yearly", cron="@yearly")
def yearly(ctx):
    ctx.step("note", note, "tick")
