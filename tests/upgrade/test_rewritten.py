"""Executions that the release has left waiting go on under an async body that spawns."""

from scripts.revisions import WORKING_TREE
from tests.upgrade.site import EFFECTS


def test_a_plain_body_of_the_release_goes_on_as_an_async_one(site, release):
    site.manage(release, "migrate")
    site.sql(EFFECTS)
    with site.worker(release):
        for act in ("begin_rewritten", "reach_the_race", "reach_the_child"):
            site.act(release, act)
            site.until_all_wait()
    waits = site.sql("""
        SELECT tags->>'case', key FROM durable_tasks_step step, durable_tasks_execution execution
        WHERE execution.id = execution_id AND parent_id IS NULL AND step.status = 'open'
    """)
    assert dict(waits) == {
        "at mailbox": "inbox",
        "at race": "race",
        "at child": "child",
        "cancelled": "race",
    }

    site.manage(WORKING_TREE, "migrate")
    site.act(WORKING_TREE, "go_on_rewritten")
    with site.worker(WORKING_TREE, UPGRADE_REWRITTEN="1"):
        site.until_all_wait()
        site.act(WORKING_TREE, "finish_rewritten")
        site.until_all_ended()

    assert site.outcomes() == {
        "at mailbox": ["first", "a", "child", "last", "async"],
        "at race": ["first", "b", "child", "last", "async"],
        "at child": ["first", "b", "child", "last", "async"],
        "cancelled": "cancelled",
    }
    assert site.effects() == {
        **{case: ["reserve", "ship"] for case in ("at mailbox", "at race", "at child")},
        "cancelled": ["reserve", "release"],
    }
