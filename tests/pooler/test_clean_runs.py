"""Behind a pooler, a session is not the run's to reset."""

from durable_tasks import task
from scripts.pgbouncer import pgbouncer
from tests.faults.helpers import column
from tests.pooler.plugin import login


@task
def ask(ctx, sql):
    return ctx.step("ask", column, sql)


def test_a_run_leaves_the_pooler_s_own_set_up_and_takes_its_time_zone_with_it(server, start_worker):
    with pgbouncer(server, {"default_pool_size": 1}) as pooler:
        statements = [
            # As the pooler's `connect_query`, or another of its clients, might.
            "SELECT set_config('app.owner', 'the pooler', false)",
            "SET TIME ZONE 'Asia/Tokyo'",
            "SELECT current_setting('app.owner') || ', ' || current_setting('TimeZone')",
        ]
        *_, last = [ask.using(priority=-n).start(sql) for n, sql in enumerate(statements)]
        worker = start_worker("--burst", "--concurrency=1", database=login(pooler), LISTEN=True)
        assert worker.wait(60) == 0
    assert last.result(0) == ["the pooler, UTC"]
