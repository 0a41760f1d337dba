"""Caps on an arm's share and count, with several workers."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from harness.processes import eventually
from propense import evaluate
from tests.support.events import decisions
from tests.support.trials import send_rewards

GREEDY = {"arms": ["voucher", "b", "c"], "policy": {"type": "fixed", "arm": "voucher"}}


def from_many(service, name, requests):
    def send(some):
        body = {"requests": [{"experiment": name, **one} for one in some]}
        return httpx.post(f"{service.url}/choose/batch", json=body, trust_env=False, timeout=60)

    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(send, [requests[start::8] for start in range(8)])
    made = [one for reply in replies for one in reply.json()["results"]]
    assert not [one for one in made if "error" in one]
    return made


@pytest.mark.parametrize("slots", [None, 2])
def test_a_count_is_never_passed_and_a_capped_unit_keeps_its_arm(service, name, slots):
    service.put(
        name,
        **GREEDY,
        caps={"voucher": {"count": 50}},
        sticky_s=600,
        holdout={"share": 0.3},
        reward_window_s=1,
    )
    requests = [{"unit": f"u{n}", "slots": slots} for n in range(400)]

    def arms(made):
        return [[slot["arm"] for slot in one.get("slots", [one])] for one in made]

    first = arms(from_many(service, name, requests))
    assert sum("voucher" in page for page in first) == 50
    assert arms(from_many(service, name, requests)) == first
    assert service.choose(name, slots=[{"pin": "voucher"}])["arm"] != "voucher"
    assert "caps:" in service.http.post("/choose", json={"experiment": name, "slots": 3}).text
    last = decisions(service, name, 800 * (slots or 1) + 1)[-1]
    assert (last["arms"], last["caps"]) == (["b", "c"], '{"voucher":{"count":50}}')


def test_a_count_for_a_period_frees_up(service, name):
    service.put(name, **GREEDY, floor=0, caps={"voucher": {"count": 5, "per_s": 2}})
    started = time.monotonic()
    assert Counter(one["arm"] for one in service.choose_many(name, [{}] * 20))["voucher"] == 5
    eventually(lambda: service.choose(name)["arm"] == "voucher")
    assert time.monotonic() - started >= 2


@pytest.mark.parametrize("slots", [None, 2])
def test_a_share_holds_for_each_side_of_a_trial_with_true_propensities(service, name, slots):
    trial = {"policy": {"type": "uniform"}, "share": 0.5}
    service.put(
        name, **GREEDY, caps={"voucher": {"share": 0.2}}, challenger=trial, reward_window_s=1
    )
    for _ in range(12):
        service.choose_many(name, [{"slots": slots}] * 100)
    rows = decisions(service, name, 1200 * (slots or 1))
    expected = sum(row["probabilities"][0] for row in rows)
    assert expected / 1200 == pytest.approx(0.2, abs=0.01)
    for side in ("champion", "challenger"):
        drawn = sum(row["arm"] == "voucher" and row["drawn_by"] == side for row in rows)
        assert drawn == pytest.approx(expected / 2, abs=4.5 * np.sqrt(expected / 2))


def test_a_candidate_is_judged_under_the_logged_caps(service, name):
    service.put(
        name,
        arms=["voucher", "b"],
        policy={"type": "uniform"},
        caps={"voucher": {"share": 0.2}},
        reward_window_s=3,
    )
    made = service.choose_many(name, [{}] * 1000)
    send_rewards(
        service, [{"decision_id": d["decision_id"]} for d in made if d["arm"] == "voucher"]
    )
    decisions(service, name, 1000)
    specs = ["logged", "always:voucher", "thompson"]
    logged, *candidates = evaluate(service.logs, specs, experiment=name).policies
    for one in candidates:  # Without the cap, each would earn nearly 1.
        assert one.estimates["snips"].value == pytest.approx(logged.value.value, abs=0.03)


@pytest.mark.parametrize(
    ("caps", "cause"),
    [
        ({"vuocher": {"count": 1}}, "not one of the arms"),
        ({"b": {}}, "a share or a count"),
        ({"b": {"share": 0.001}}, "the floor gives each arm"),
        ({arm: {"share": 0.2} for arm in GREEDY["arms"]}, "less than 1"),
    ],
)
def test_a_cap_that_cannot_hold_is_refused(service, name, caps, cause):
    assert cause in service.http.put(f"/experiments/{name}", json=GREEDY | {"caps": caps}).text
