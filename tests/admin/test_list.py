from zoneinfo import ZoneInfo

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from durable_tasks import task
from tests.admin.pages import LIST_URL, url_of


@task
def idle(ctx, value=None):
    pass


@pytest.fixture
def listed(admin_client):
    return lambda **query: [
        e.id for e in admin_client.get(LIST_URL, query).context["cl"].result_list
    ]


def test_newest_comes_first_and_links_to_its_page(listed, admin_client):
    handles = [idle.start() for _ in range(3)]

    assert listed() == [handle.id for handle in reversed(handles)]
    assert url_of(handles[0]) in admin_client.get(LIST_URL).text


def test_filter_by_status(listed):
    pending, cancelled = idle.start(), idle.start()
    cancelled.cancel()

    assert listed(status__exact="cancelled") == [cancelled.id]
    assert listed(status__exact="pending") == [pending.id]


@pytest.mark.parametrize(
    "spell", [str, lambda id_: f" {id_} ", lambda id_: id_.hex.upper(), lambda id_: str(id_)[:30]]
)
def test_search_by_id_or_its_start(listed, spell):
    _, wanted, _ = idle.start_many([(), (), ()])

    assert listed(q=spell(wanted.id)) == [wanted.id]


@pytest.mark.parametrize("term", ["idle", "-", "0" * 33, "'; --", "ffff"])
def test_search_for_anything_else_finds_nothing(listed, term):
    idle.start()

    assert listed(q=term) == []


def test_times_are_in_the_current_zone(admin_client, settings):
    settings.TIME_ZONE = "Asia/Kolkata"
    idle.start()

    response = admin_client.get(LIST_URL)

    (execution,) = response.context["cl"].result_list
    assert f"{execution.created_at.astimezone(ZoneInfo('Asia/Kolkata')):%F %T}" in response.text


def test_list_loads_no_values_and_no_more_queries_for_more_rows(admin_client):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert admin_client.get(LIST_URL).status_code == 200
        return [query["sql"] for query in captured]

    idle.start()
    few = queries()
    idle.start_many([(n,) for n in range(150)])
    many = queries()

    assert len(many) == len(few)
    assert not [sql for sql in many if '"arguments"' in sql]
