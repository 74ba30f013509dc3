from durable_tasks import Debounce, Limit, Rate, task
from tests.admin.pages import LIST_URL, OVERVIEW_URL, link, section, url_of
from tests.support.cli import stats


@task(concurrency=Limit(1, key=lambda tenant: tenant))
def export(ctx, tenant):
    pass


@task(rate=Rate(1, "1h"))
def text_message(ctx):
    pass


def test_execution_behind_a_limit_says_so_everywhere_and_is_not_backlog(admin_client, read):
    _, second, _ = export.start_many([("acme",)] * 3)
    words = "the concurrency limit for 'acme'"

    assert f"Waiting its turn behind {words}." in read(second, "overview")
    assert section(admin_client.get(LIST_URL, {"status": "pending"}), "results").count(words) == 2
    assert f"{export.name} {words} 2" in section(admin_client.get(OVERVIEW_URL), "limits")
    assert stats()["queues"][0]["backlog"]["count"] == 1


def test_rate_cannot_be_skipped_by_run_now(durable, admin_client, read):
    _, second = text_message.start(), text_message.start()
    durable.drain()

    assert "Waiting its turn behind the rate limit." in read(second, "overview")
    assert link(admin_client.get(url_of(second)), "Run now") is None


def test_debounced_execution_says_when_it_starts(read):
    handle = export.using(debounce=Debounce("acme", "2h")).start("acme")

    assert "Debounced. Unless another call comes, its start is due in 2h." in read(
        handle, "overview"
    )


def test_debounced_execution_shows_the_arguments_that_it_will_run_with(durable, read):
    debounced = export.using(debounce=Debounce("acme", "2h"))
    handle, _ = debounced.start("first"), debounced.start("last")
    assert "Arguments 'last'" in read(handle, "overview")

    durable.advance("3h")

    assert "succeeded Arguments 'last'" in read(handle, "overview")
