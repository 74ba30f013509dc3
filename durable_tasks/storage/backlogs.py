"""Giving groups, in bulk, to ready executions that were inserted without them.

Only a worker that knows a task can compute its keys, so triggers, ticks and debounced starts
leave that to the claim. A few claims at a time would take minutes to get past one tenant's backlog.
"""

from collections.abc import Collection

from durable_tasks.storage import bursts, db, gates
from durable_tasks.storage.claims import KNOWN, READY, Scope

# How far into each queue one transaction looks, and how much of their arguments it loads.
BATCH = 2_000
MAX_BYTES = 16 * 2**20

_HEADS = f"""
SELECT id FROM (
    SELECT head.id, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS bytes_before
    FROM unnest(%(queues)s::text[]) queues (name), LATERAL (
        SELECT id, task_name, limit_group, rate_group, started_at, octet_length(arguments) AS size
        FROM durable_tasks_execution WHERE queue = queues.name AND {READY} AND {KNOWN}
        ORDER BY priority DESC, ready_at, id LIMIT %(batch)s::int
    ) head
    WHERE (task_name = ANY(%(limited)s::text[]) AND limit_group IS NULL)
        OR (task_name = ANY(%(rated)s::text[]) AND rate_group IS NULL AND started_at IS NULL)
) sized WHERE bytes_before < %(bytes)s::bigint
"""

# The condition is spelt so that no plan can read the whole ready queue for it.
_LOCK = f"""
SELECT debounced, id, task_name, arguments, started_at IS NULL, rate_group
FROM durable_tasks_execution
WHERE id = ANY(ARRAY({_HEADS})) AND ({READY}) IS TRUE FOR NO KEY UPDATE SKIP LOCKED
"""


def group(scope: Scope, queues: Collection[str]) -> None:
    """Put those at the head of these queues in line for their groups."""
    if not queues:
        return
    params = {
        "queues": db.text_array(sorted(queues)),
        "tasks": db.text_array(scope.task_names),
        "limited": db.text_array([name for name, gate in scope.gates.items() if gate.limit]),
        "rated": db.text_array([name for name, gate in scope.gates.items() if gate.rate]),
        "batch": BATCH,
        "bytes": MAX_BYTES,
    }
    with db.transaction():
        found = [(row[0], gates.Ungrouped(*row[1:])) for row in db.query(_LOCK, params)]
        last = bursts.close_due([each.id for debounced, each in found if debounced])
        # A burst that goes on has no last arguments yet. Its claim will put it back.
        settled = [
            each._replace(arguments=last[each.id]) if debounced else each
            for debounced, each in found
            if not debounced or each.id in last
        ]
        gates.line_up(settled, scope.gates)
