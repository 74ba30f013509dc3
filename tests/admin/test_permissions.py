import pytest
from django.contrib.auth.models import Permission

from durable_tasks import task
from durable_tasks.models import Execution
from tests.admin.pages import LIST_URL, url_of


@task
def confidential(ctx, text):
    pass


@pytest.fixture
def handle(db):
    return confidential.start("the plans")


@pytest.fixture
def staff(client, django_user_model):
    user = django_user_model.objects.create_user("staff", is_staff=True)
    client.force_login(user)
    return user


def test_visitor_is_sent_to_log_in(client, handle):
    for url in (LIST_URL, url_of(handle)):
        assert client.get(url).url.startswith("/admin/login/")


def test_staff_needs_the_view_permission(client, staff, handle):
    assert [client.get(url).status_code for url in (LIST_URL, url_of(handle))] == [403, 403]

    staff.user_permissions.add(Permission.objects.get(codename="view_execution"))

    assert str(handle.id) in client.get(LIST_URL).text
    assert "the plans" in client.get(url_of(handle)).text


def test_not_even_a_superuser_can_add_edit_or_delete(admin_client, handle):
    before = list(Execution.objects.values())

    refused = [
        admin_client.get(f"{LIST_URL}add/"),
        admin_client.post(f"{LIST_URL}add/", {"id": handle.id}),
        admin_client.post(url_of(handle), {"status": "failed"}),
        admin_client.post(url_of(handle), {"_saveasnew": "1"}),
        admin_client.get(url_of(handle, "delete")),
        admin_client.post(url_of(handle, "delete"), {"post": "yes"}),
    ]
    admin_client.post(
        LIST_URL, {"action": "delete_selected", "_selected_action": handle.id, "post": "yes"}
    )

    assert {response.status_code for response in refused} == {403}
    assert list(Execution.objects.values()) == before
