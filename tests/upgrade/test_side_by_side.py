"""In a rolling deploy, the release's workers and clients share today's schema with today's."""

from contextlib import ExitStack

import pytest

from scripts.revisions import WORKING_TREE
from tests.upgrade.site import EFFECTS, ROUNDS


# With both at work, chance decides who does what. The others make each read what the other wrote.
@pytest.mark.parametrize(
    ("beginners", "finishers"), [("old new", "old new"), ("old", "new"), ("new", "old")]
)
def test_a_mixed_workload_ends_rightly(site, release, beginners, finishers):
    revisions = {"old": release, "new": WORKING_TREE}
    site.manage(WORKING_TREE, "migrate")
    site.sql(EFFECTS)
    for workers, act, until in [
        (beginners, "begin_mixed", site.until_all_wait),
        (finishers, "finish_mixed", site.until_all_ended),
    ]:
        with ExitStack() as stack:
            for name in workers.split():
                stack.enter_context(site.worker(revisions[name]))
            for client, revision in revisions.items():
                site.act(revision, act, client)
            until()

    rounds = [f"{client} {number}" for client in revisions for number in range(ROUNDS)]

    def in_each_round(expected):
        return {f"{own} {name}": value for own in rounds for name, value in expected.items()}

    assert site.outcomes() == in_each_round(
        {
            "steps": "done",
            "late steps": "done",
            "race": "b",
            "mailbox": ["1", "2", "3"],
            "map": ["0", "1", "2", "3"],
            "parent": "won",
            "booking": "cancelled",
        }
    )
    parts = ["first", "second", "third"]
    assert site.effects() == in_each_round(
        {"steps": parts, "late steps": parts, "booking": ["reserve", "release"]}
    )
    assert site.fulfilled() == sorted(f"{own} {index}" for own in rounds for index in range(4))
    assert site.sql("SELECT 1 FROM durable_tasks_execution WHERE finished_at IS NULL") == []
    assert len(site.sql("SELECT DISTINCT revision FROM effect")) == 2
