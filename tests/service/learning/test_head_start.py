"""What was not drawn at random gives a start, and cannot lock a policy in."""

import json
import time
from collections import Counter
from random import Random

import pytest
from typer.testing import CliRunner

from harness.processes import eventually
from harness.traffic import send_batches
from propense.cli.main import app
from tests.support import trials

POLICIES = ["thompson", "linucb", "auto"]
RATES = {"good": 0.3, "poor": 0.15}


def teach(service, name, rates, count):
    """Teaches each arm so many rows, of which exactly its rate earned a reward."""
    examples = [
        {"id": f"{arm}-{n}", "arm": arm, "reward": float(n % 20 < 20 * rate)}
        for arm, rate in rates.items()
        for n in range(count)
    ]
    for start in range(0, len(examples), 1000):
        body = {"examples": examples[start : start + 1000]}
        service.http.post(f"/experiments/{name}/teach", json=body).raise_for_status()


def chance(service, name, arm):
    return service.arms(name)[arm]["probability"]


def live_traffic(service, name, count, seed):
    send_batches(service, name, [{}] * count, lambda _, a, r: [{}] * (r.random() < RATES[a]), seed)


@pytest.mark.parametrize("policy", POLICIES)
def test_drawn_decisions_soon_outweigh_a_biased_shadow_mode(service, name, policy):
    """The app gave the poor arm to its keenest users."""
    service.put(name, arms=list(RATES), policy={"type": policy}, mode="shadow")
    biased = {"good": 0.1, "poor": 0.5}
    requests = [{"baseline": arm} for arm in RATES] * 3000
    send_batches(service, name, requests, lambda _, a, r: [{}] * (r.random() < biased[a]))
    eventually(lambda: chance(service, name, "poor") > 0.9)

    service.http.patch(f"/experiments/{name}", json={"mode": "live"}).raise_for_status()
    for seed in range(1, 26):
        live_traffic(service, name, 200, seed)
        time.sleep(0.15)  # for the learner
    eventually(lambda: chance(service, name, "good") > 0.8)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_head_start_that_is_borne_out_is_kept(service, name, policy):
    service.put(name, arms=list(RATES), policy={"type": policy})
    teach(service, name, RATES, 2000)
    eventually(lambda: chance(service, name, "good") > 0.95)
    pulls = Counter()

    def at_exactly_its_rate(request, arm, random):
        pulls[arm] += 1
        return [{}] * (int(pulls[arm] * RATES[arm]) - int((pulls[arm] - 1) * RATES[arm]))

    send_batches(service, name, [{}] * 400, at_exactly_its_rate)
    time.sleep(1)
    assert chance(service, name, "good") > 0.95


def test_dropped_events_are_taught_by_their_weight(service, name, tmp_path):
    service.put(name, policy={"type": "linucb"})
    event = {"_label_probability": 1, "_labelIndex": 0, "c": {"_multi": [{"id": "a"}]}}
    events = [event | {"_label_cost": -1}] * 50 + [event | {"_label_cost": 0, "pdrop": 0.9}] * 95
    lines = (json.dumps(one | {"EventId": str(n)}) for n, one in enumerate(events))
    (log := tmp_path / "log.json").write_text("\n".join(lines))
    taught = CliRunner().invoke(app, ["experiments", "teach", name, str(log), "--url", service.url])
    assert taught.exit_code == 0, taught.stderr
    [arm] = service.get(name)["arms"]
    assert (arm["pulls"], arm["mean"]) == (1000, pytest.approx(0.05))
    eventually(lambda: service.get(name)["model"]["pulls"] == pytest.approx(1000))


def test_an_arm_whose_rewards_are_slower_is_not_taken_for_a_poorer_one(service, name):
    """Both earn 0.5. Two in five of the slow arm's pulls are too young to have earned anything."""
    service.put(name, arms=["quick", "slow"], policy={"type": "uniform"})
    waiting, random, started = [], Random(0), time.monotonic()
    while time.monotonic() < started + 8:
        earning = [one for one in service.choose_many(name, [{}] * 80) if random.random() < 0.5]
        now = time.monotonic()
        waiting += [(now + 3.3 * (one["arm"] == "slow"), one["decision_id"]) for one in earning]
        trials.send_rewards(service, [{"decision_id": id} for due, id in waiting if due <= now])
        waiting = [(due, id) for due, id in waiting if due > now]
        time.sleep(0.05)
    quick, slow = service.get(name)["arms"]
    assert slow["mean"] < 0.39
    assert quick["assumed_mean"] == pytest.approx(0.5, abs=0.07)
    assert slow["assumed_mean"] > 0.4
