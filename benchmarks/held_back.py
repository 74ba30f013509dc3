"""What a claim costs beside 100,000 executions that a limit holds back, against none.

Run it as: python -m scripts.with_database python -m benchmarks.held_back
"""

import os
import sys
import time
from statistics import median

import django
from django.core.management import call_command

from benchmarks.ours import tasks
from durable_tasks import Context, Limit, task
from durable_tasks.client import registry
from durable_tasks.storage.postgres import db
from durable_tasks.storage.postgres.session import Session
from durable_tasks.storage.runs import claims
from durable_tasks.storage.upkeep import workers

HELD_BACK = 100_000
CLAIMS = 200
PER_CLAIM = 10


@task(concurrency=Limit(1))
def limited(ctx: Context) -> None:
    pass


def milliseconds_per_claim() -> float:
    scope = registry.scope()
    worker_id = workers.register(scope, 1)
    tasks.no_op.start_many([(0,)] * (CLAIMS * PER_CLAIM))
    times = []
    for _ in range(CLAIMS):
        began = time.perf_counter()
        taken = claims.claim(worker_id, scope, PER_CLAIM).claims
        times.append(time.perf_counter() - began)
        if len(taken) != PER_CLAIM:
            raise RuntimeError(f"a claim got {len(taken)} executions, not {PER_CLAIM}")
    return median(times) * 1000


def main() -> int:
    os.environ["BENCH_DATABASE_URL"] = os.environ["DATABASE_URL"]
    os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.ours.settings"
    django.setup()
    call_command("migrate", verbosity=0)
    db.use_session(Session(db.connection(), db.settings, lambda: None))
    usual = milliseconds_per_claim()
    limited.start_many([()] * (HELD_BACK + 1))
    beside = milliseconds_per_claim()
    print(f"A claim of {PER_CLAIM} takes {usual:.2f} ms, and {beside:.2f} ms beside {HELD_BACK:,}.")
    return int(beside > 2 * usual)


if __name__ == "__main__":
    sys.exit(main())
