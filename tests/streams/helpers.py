from django.db.models import Sum

from durable_tasks import Chunk, current_step
from durable_tasks.models import StreamBatch
from tests.side.live import soon


def write(*values, stream="default"):
    for value in values:
        current_step().write(value, stream)


async def awrite(*values, stream="default"):
    write(*values, stream=stream)


def counted(entries):
    """The values that a reader is left with once it has applied the retractions."""
    kept = {}
    for entry in entries:
        if isinstance(entry, Chunk):
            assert entry.cursor not in kept
            kept[entry.cursor] = entry.value
        else:
            for cursor in entry.cursors:
                del kept[cursor]
    return list(kept.values())


def story(entries):
    """Each chunk's value, and for each retraction a tuple of the values that it drops."""
    entries = list(entries)
    values = {entry.cursor: entry.value for entry in entries if isinstance(entry, Chunk)}
    return [
        entry.value if isinstance(entry, Chunk) else tuple(values[x] for x in entry.cursors)
        for entry in entries
    ]


def stored(handle):
    """How many chunks are."""
    rows = StreamBatch.objects.filter(execution_id=handle.id)
    return rows.aggregate(count=Sum("chunks", default=0))["count"]


def until_chunks(handle, count):
    soon(lambda: stored(handle) >= count)
