import pytest

from tests.admin.pages import section, url_of


@pytest.fixture
def read(admin_client):
    """The text of one section of an execution's page."""
    return lambda handle, name, **query: section(admin_client.get(url_of(handle), query), name)
