"""Each second for which the schedule was in force started one execution, and none early."""

import math
from collections import defaultdict
from collections.abc import Iterator

from tests.chaos.checker.violation import Violation
from tests.chaos.evidence import Evidence


def check(evidence: Evidence) -> Iterator[Violation]:
    # Without it the schedule could not be paused, which is an incident already.
    if (ticking := evidence.ledger.ticking) is None:
        return
    started = defaultdict(list)
    for execution in evidence.executions.values():
        if execution.task == "tick":
            started[execution.created_at].append(execution)

    possible = {t for t in started if ticking.launched_at < t <= ticking.paused_at and not t % 1}
    # Ticks near either end may or may not have run, but one that did leaves no room for a gap.
    ends = [ticking.declared_at, ticking.pausing_at, *possible]
    for tick in range(math.ceil(min(ends)), math.floor(max(ends)) + 1):
        if tick not in started:
            yield Violation("ticks", None, f"the tick at {tick} started nothing")
    for tick, (first, *others) in started.items():
        if tick not in possible:
            yield Violation("ticks", first.id, f"the schedule had no tick at {tick}")
        elif others:
            yield Violation("ticks", first.id, f"the tick at {tick} started {len(others)} more")
        elif first.started_at is not None and first.started_at < tick:
            yield Violation("ticks", first.id, f"began {tick - first.started_at:.3f} s early")
