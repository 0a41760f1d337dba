"""Live verdicts allow for each unit's past spending, just as `evaluate-logs` does."""

import numpy as np
import pytest

from harness.processes import eventually
from propense import evaluate
from tests.support import trials
from tests.support.events import SHOP, ago, decisions, purchase, refund, send, someone


@pytest.mark.parametrize("sticky_s", [None, 600])
def test_a_trial_and_a_holdout_go_by_the_prior(service, name, sticky_s):
    random, units = np.random.default_rng(0), [someone() for _ in range(900)]
    habits = random.integers(10, 200, len(units)).tolist()
    send(
        service,
        *(purchase(u, spent + 5, time=ago(days=9)) for u, spent in zip(units, habits, strict=True)),
    )
    send(service, *(refund(unit, 5, time=ago(days=8)) for unit in units))
    config = SHOP | {"sticky_s": sticky_s, "holdout": {"share": 0.3, "policy": trials.A}}
    trials.start(service, name, {"automatic": False}, **config, reward_window_s=4)
    requests = [{"unit": unit} for unit in units]
    if sticky_s:  # The purchase then comes in a repeat.
        service.choose_many(name, requests)
    made = service.choose_many(name, requests)
    spent = [
        one + 5 * (got["arm"] == "b") + random.random()
        for one, got in zip(habits, made, strict=True)
    ]
    send(service, *map(purchase, units, spent))
    rows = decisions(service, name, len(units) * (1 + bool(sticky_s)))
    entries = {row["unit"]: row["entry_prior"] for row in rows if row["entry_prior"] is not None}
    assert entries == dict(zip(units, habits, strict=True))
    assert sum(row["entry_prior"] or 0 for row in rows) == sum(habits)

    eventually(lambda: (service.get(name)["holdout"] or {}).get("rows") == len(rows))
    live, holdout = trials.verdict(service, name), service.get(name)["holdout"]["gain"]
    trials.assert_agrees(live, service.logs, name)
    [offline] = evaluate(service.logs, "holdout", experiment=name).policies
    assert holdout["low"] == pytest.approx(-offline.lift.high)
    # Spending varies by 55 among units, so without the prior these would be some 30 wide.
    assert holdout["low"] < 2.5 < holdout["high"] < holdout["low"] + 4
    assert (
        live["gain"]["low"]
        < 5
        < live["gain"]["high"]
        < live["gain"]["low"] + (4 if sticky_s else 20)
    )
