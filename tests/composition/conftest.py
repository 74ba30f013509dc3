import pytest
from django.core.management import call_command


@pytest.fixture(
    params=[
        pytest.param("kit", marks=pytest.mark.django_db),
        pytest.param("worker", marks=pytest.mark.django_db(transaction=True)),
    ]
)
def settle(request):
    """Runs all that is due: once with the kit, and once with a real worker in this process."""
    if request.param == "kit":
        return request.getfixturevalue("durable").drain
    return lambda: call_command("run_durable_worker", "--burst", "--concurrency", "2")
