import pytest
from django.core.management import call_command

from tests.side.live import Live


@pytest.fixture
def live(transactional_db):
    yield (workers := Live())
    workers.close()


@pytest.fixture(
    params=[
        pytest.param("kit", marks=pytest.mark.django_db),
        pytest.param("strict", marks=pytest.mark.django_db),
        pytest.param("worker", marks=pytest.mark.django_db(transaction=True)),
    ]
)
def settle(request):
    """Runs all that is due: in the kit, there with a replay at each record, and in a worker."""
    if request.param == "worker":
        return lambda: call_command("run_durable_worker", "--burst", "--concurrency", "2")
    durable = request.getfixturevalue("durable")
    return lambda: durable.drain(replay_each_step=request.param == "strict")
