import pytest

from scripts.postgres import temporary_cluster
from scripts.revisions import exported
from tests.upgrade.site import Site

RELEASE = "ecb00dc"

# They need git's history, so they run only when named, as `make test-upgrade` does.
collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def release():
    with exported(RELEASE) as revision:
        yield revision


@pytest.fixture
def site(tmp_path):
    """On a server that has never been used."""
    with temporary_cluster() as cluster:
        yield Site(cluster, tmp_path)
