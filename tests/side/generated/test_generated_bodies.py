"""Generated async bodies, under random orders of completion and a crash at every record.

For a long run: `GENERATED_SEEDS=1-5000 make test ARGS="tests/side/generated -n 2"`.
"""

import os

import pytest

from durable_tasks import Retry, task
from tests.side.generated import world
from tests.side.generated.bodies import generate

pytestmark = pytest.mark.django_db

first, _, last = os.environ.get("GENERATED_SEEDS", "1-20").partition("-")
SEEDS = range(int(first), int(last or first) + 1)


@task(retry=Retry(attempts=1))
async def generated(ctx):
    return await world.play(ctx)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_crash_takes_back_nothing_that_the_body_saw(seed):
    assert world.World(generated, generate(seed), seed).play()["crashes"]


# Few generated bodies meet this, and an event is most easily lost here.
STEP_OR_MAIL = """\
async def body(ctx):
    box = await ctx.listen()
    for _ in range(3):
        tasks = as_tasks(ctx.step("step", aworks), box.wait(), box.wait())
        _, rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in rest:
            task.cancel()
    await box.wait()
"""


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 4])
def test_no_event_is_lost_to_a_wait_that_is_cancelled(seed):
    busy = world.World(generated, STEP_OR_MAIL, seed)
    busy.outside_rate = 0.4
    assert busy.play()["crashes"]
