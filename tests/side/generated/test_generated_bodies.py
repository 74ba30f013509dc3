"""Generated async bodies, under random orders of completion and a crash at every record.

For a long run: `GENERATED_SEEDS=1-5000 make test ARGS="tests/side/generated -n 2"`.
"""

import os

import pytest

from durable_tasks import Retry, task
from tests.side.generated import world
from tests.side.generated.bodies import generate

pytestmark = pytest.mark.django_db

first, _, last = os.environ.get("GENERATED_SEEDS", "1-24").partition("-")
SEEDS = range(int(first), int(last or first) + 1)


@task(retry=Retry(attempts=1))
async def generated(ctx):
    return await world.play(ctx)


def play(seed):
    return world.World(generated, generate(seed), seed).play()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_crash_takes_back_nothing_that_the_body_saw(seed):
    assert play(seed)["crashes"]
