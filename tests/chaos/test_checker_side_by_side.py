"""The checker's rules on spawned steps, checkpoints and async bodies."""

import pytest

from tests.chaos.cases import CRAWLERS, FETCHES
from tests.chaos.evidence import Checkpoint, Execution, FailedAttempt, Record
from tests.chaos.histories import DEADLINE, add_step, broken, race, sent, started
from tests.chaos.trace import Passed, Ran, Saw

STOPPED = Record("model", "step", "failed", None, 2, None, 16, 1, "StepCancelled")


def answer(outcome, *events, ended_at=None):
    """Its model is cancelled after the race, unless it has ended."""
    evidence, execution = race(outcome, *events)
    case = evidence.ledger.entries[0].case
    case.task = execution.task = "answer"
    case.options |= {"seconds": 1, "cancels": True, "atomic": True}
    execution.result = {"race": outcome, "model": "kept" if ended_at else "dropped"}
    add_step(execution, "log", atomic=True)
    if ended_at:
        add_step(execution, "model", atomic=True)
        execution.records[-1] = execution.records[-1]._replace(finished_at=ended_at)
    else:
        execution.records.append(STOPPED)
    execution.records.append(Record("model", "cancel", "succeeded", finished_at=15.5))
    return evidence, execution


@pytest.mark.parametrize(
    ("events", "ended_at", "allowed"),
    [
        ([], 6, {"model ended"}),
        ([], DEADLINE + 0.001, {"timeout"}),
        ([sent("a", "e0", 5.9)], 6, {"a e0"}),
        ([sent("a", "e0", 6.001)], 6, {"model ended"}),
        ([sent("a", "e0", 5.995)], 6, {"a e0", "model ended"}),
    ],
)
def test_spawned_step_ranks_by_when_it_was_stored(events, ended_at, allowed):
    outcomes = {"timeout", "a e0", "model ended"}
    assert {o for o in outcomes if not broken(answer(o, *events, ended_at=ended_at)[0])} == allowed


def run_model(execution, asked_at, began_at, attempt=1):
    execution.ran.append(Ran("x", "model", "late", True, 7, asked_at, began_at, attempt))


SPAWN_DAMAGE = {
    "none": (set(), lambda x: None),
    "overtaken by its cancel": (set(), lambda x: run_model(x, 2, 16.1)),
    "retried after its cancel": ({"steps"}, lambda x: run_model(x, 2, 16.1, attempt=2)),
    "replayed after its cancel": ({"spawns"}, lambda x: run_model(x, 15.6, 15.7)),
    "writes not rolled back": ({"once"}, lambda x: x.effects.append(("model", "late"))),
    "left open": ({"spawns"}, lambda x: x.records.append(Record("other", "step", "open"))),
}


@pytest.mark.parametrize("name", SPAWN_DAMAGE)
def test_spawned_step_is_waited_for_or_cancelled_for_good(name):
    rules, damage = SPAWN_DAMAGE[name]
    evidence, execution = answer("timeout")
    damage(execution)
    assert broken(evidence) == rules


def backup():
    """Run "a" timed out, "b" was killed, and "c" in another process finished."""
    evidence, execution = started("backup", {"trouble": "timeout"}, "copied")
    add_step(execution, "seal", atomic=True)
    execution.records.append(Record("pages", "step", "succeeded", "c", finished_at=5))
    execution.failed_attempts.append(FailedAttempt("pages", 1, "StepTimeout", "", 3))
    runs = [("a", 7, 1, None), ("b", 7, 2, ["a", 2]), ("c", 8, 2, ["b", 4])]
    for token, pid, attempt, resumed in runs:
        execution.ran.append(Ran("x", "pages", token, False, pid, 2, 2, attempt, resumed))
        first = resumed[1] + 1 if resumed else 1
        for page in (first, first + 1):
            execution.checkpoints.append(Checkpoint(token, page, attempt - 1, pid))
            execution.passed.append(Passed("x", token, page))
    return evidence, execution


def change(items, index, **fields):
    items[index] = items[index]._replace(**fields)


CHECKPOINT_DAMAGE = {
    "not stored": lambda x: x.checkpoints.pop(),
    "stored after the timeout": lambda x: change(x.checkpoints, 1, attempts_ended=1),
    "stored under another's claim": lambda x: change(x.checkpoints, 3, holder=8),
    "stored under no claim": lambda x: change(x.checkpoints, 3, holder=0),
    "stored after a later run's": lambda x: x.checkpoints.insert(5, Checkpoint("b", 5, 1, None)),
    "stored by nobody": lambda x: x.checkpoints.append(Checkpoint("z", 7, 1, 8)),
    "began again": lambda x: change(x.ran, -1, resumed=None),
    "resumed from an older one": lambda x: change(x.ran, -1, resumed=["b", 3]),
    "resumed from one never stored": lambda x: change(x.ran, -1, resumed=["b", 5]),
}


@pytest.mark.parametrize("name", CHECKPOINT_DAMAGE)
def test_checkpoints_form_one_chain(name):
    evidence, execution = backup()
    assert broken(evidence) == set()
    CHECKPOINT_DAMAGE[name](execution)
    assert broken(evidence) == {"checkpoints"}


@pytest.mark.parametrize(
    ("token", "page", "returned", "rules"),
    [("a", 2, False, set()), ("a", 2, True, {"checkpoints"}), ("b", 4, False, {"checkpoints"})],
)
def test_checkpoint_may_be_passed_over_only_if_a_timeout_overtook_it(token, page, returned, rules):
    evidence, execution = backup()
    if token == "b":
        execution.failed_attempts.clear()
    if not returned:
        execution.passed.remove(Passed("x", token, page))
    change(execution.ran, -2 if token == "a" else -1, resumed=[token, page - 1])
    assert broken(evidence) == rules


@pytest.mark.parametrize(
    ("page", "pid", "rules"), [(3, 7, set()), (4, 7, {"checkpoints"}), (3, 9, {"checkpoints"})]
)
def test_only_its_own_process_resumes_from_a_checkpoint_that_a_timeout_kept_out(page, pid, rules):
    evidence, execution = backup()
    change(execution.ran, -3, pid=pid)
    for index in (0, 1):
        change(execution.checkpoints, index, holder=pid)
    change(execution.ran, -2, resumed=["a", page])
    assert broken(evidence) == rules


def crawl():
    order = [f"{n}.{page}" for page in range(FETCHES) for n in range(CRAWLERS)]
    child = Execution("y", "square", "succeeded", 9)
    evidence, execution = started("crawl", {}, order, children=[child])
    for key in ("fetch", "fetch#2"):
        add_step(execution, key, atomic=False)
    for n in range(CRAWLERS):
        add_step(execution, f"store {n}", atomic=True)
    execution.saw += [Saw("x", "the faster", "east"), Saw("x", "the order", " ".join(order))] * 2
    return evidence, execution


CRAWL_DAMAGE = {
    "another first": ("coroutines", lambda x: x.saw.append(Saw("x", "the faster", "west"))),
    "another order": ("coroutines", lambda x: x.result.reverse()),
    "another use's result": ("steps", lambda x: x.saw.append(Saw("x", "fetch#2", "fetch-1"))),
    "a coroutine did not finish": ("once", lambda x: x.effects.pop()),
}


@pytest.mark.parametrize("name", CRAWL_DAMAGE)
def test_async_body_goes_the_same_way_on_every_run(name):
    rule, damage = CRAWL_DAMAGE[name]
    evidence, execution = crawl()
    assert broken(evidence) == set()
    damage(execution)
    assert broken(evidence) == {rule}


@pytest.mark.parametrize(
    ("charge", "keys", "rules"),
    [
        ({"finished_at": 4}, ["reserve car", "release car"], set()),
        ({"finished_at": 4}, ["reserve car"], {"once"}),
        ({"finished_at": 4.5}, ["reserve car", "release car"], {"coroutines"}),
        ({"status": "cancelled", "result": None}, ["reserve car", "release car"], {"coroutines"}),
    ],
)
def test_cancelled_trip_stores_its_charge_and_then_releases(charge, keys, rules):
    evidence, execution = started("trip", {}, None)
    execution.status = "cancelled"
    execution.records.append(Record("charge car", "step", "succeeded", "t")._replace(**charge))
    execution.ran.append(Ran("x", "charge car", "t", False, 7, 3, 3))
    execution.saw.append(Saw("x", "undoing charge car", "t"))
    for key in keys:
        add_step(execution, key, atomic=True)
    assert broken(evidence) == rules


@pytest.mark.parametrize(
    ("key", "read", "rules"),
    [("other", ["l0"], set()), ("race a", ["l0"], {"subscriptions"}), ("other", [], {"events"})],
)
def test_panels_other_waits_go_on_after_its_race(key, read, rules):
    evidence, execution = race("timeout", sent("letter", "l0", 4))
    evidence.ledger.entries[0].case.task = execution.task = "panel"
    execution.result = {"race": "timeout", "inbox": read}
    add_step(execution, "minutes", atomic=True)
    for each in ("inbox", key):
        execution.records.append(Record(each, "event", "succeeded", {"label": "l0"}, DEADLINE + 6))
    assert broken(evidence) == rules
