import pytest
from django.core.management import call_command


@pytest.fixture(
    params=[
        pytest.param("kit", marks=pytest.mark.django_db),
        pytest.param("strict", marks=pytest.mark.django_db),
        pytest.param("worker", marks=pytest.mark.django_db(transaction=True)),
    ]
)
def settle(request):
    """Runs all that is due: in the kit, in the kit with a replay at each record, and in a worker."""
    if request.param == "worker":
        return lambda: call_command("run_durable_worker", "--burst", "--concurrency", "2")
    durable = request.getfixturevalue("durable")
    return lambda: durable.drain(replay_each_step=request.param == "strict")
