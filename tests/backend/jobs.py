"""Tasks written for Django's API alone. Import this only once TASKS is set."""

from django.tasks import task

from tests.support.notes import note, notes


@task
def echo(*args, **kwargs):
    return [args, kwargs]


@task
def write(text):
    return note(text)


@task
async def double(number):
    return number * 2


@task
def fail(times=99):
    if notes().count(note("tried")) < times:
        raise ValueError("no luck")


@task
def return_an_object():
    return object()


@task(takes_context=True)
def introspect(context, times=0):
    fail.call(times)
    return [context.attempt, context.task_result.id, context.task_result.status]


@task(backend="immediate")
def elsewhere():
    return "ran"


class Rejected(Exception):
    def __len__(self):
        return 0


@task
async def reject():
    raise Rejected("no luck")
