"""Short fault drills. `python -m loadtest.drills` runs long ones."""

import pytest

from harness.drills.drill import Plan, run_drill

SHORT = {"operations": 0, "window_s": 4, "pause_s": 0.1, "batch_senders": 1}


def test_one_redis_keeps_the_ledger_and_a_wrong_ledger_would_show(tmp_path):
    outcome = run_drill(Plan("single", faults=8, **SHORT), tmp_path)
    assert len(outcome.faults) == 8
    assert not outcome.discrepancies

    ledger, counting = outcome.ledger, outcome.reports[0]
    assert set(+ledger.operations) >= {
        "repeats",
        "rewards",
        "activations",
        "decisions in batches",
        "merges",
    }
    ledger.decisions["headline.never-stored", None] = "a", 0.5
    ledger.rewards[next(one for one in ledger.rewards if one not in ledger.unsure)] += 8
    ledger.activated[next(id for id, done in ledger.activated.items() if done)] = False
    ledger.events.add("never-sent")
    counting["arms"][0]["pulls"] += 1
    assert ledger.discrepancies(tmp_path / "logs", outcome.reports) == {
        "decisions lost": 1,
        "events lost or never sent": 1,
        "rewards lost or counted twice": 1,
        "activations lost or never sent": 2,  # a row for each slot
        "pulls that differ from the log": 1,
    }


@pytest.mark.parametrize(
    "plan",
    [
        Plan("cluster", faults=6, only="move", **SHORT),
        Plan("sentinel", faults=1, only="cut", **SHORT | {"window_s": 12}),
        Plan("failover", faults=1, only="cut", **SHORT | {"window_s": 12}),
    ],
    ids=lambda plan: plan.store,
)
def test_the_ledger_holds_while_redis_changes_shape(plan, tmp_path):
    assert not run_drill(plan, tmp_path).discrepancies
