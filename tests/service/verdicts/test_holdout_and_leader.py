"""The holdout is judged by unit, and the leader on decisions in which both arms had a chance."""

import json

import pytest

from harness.traffic import send_batches
from tests.support import trials
from tests.support.logs import invoke
from tests.support.trials import A, B, units


def with_holdout(service, name, visits, outcomes):
    """The policy shows `b` and the holdout `a`. `visits(unit, arm)` says how often each comes."""
    terms = {"floor": 0, "reward_window_s": trials.WINDOW_S, "reward_range": [0, 20]}
    service.put(name, arms=["a", "b"], policy=B, holdout={"share": 0.5, "policy": A}, **terms)
    arms = {}

    def first_visit(request, arm, random):
        arms[request["unit"]] = arm
        return outcomes(request, arm, random)

    send_batches(service, name, units(800), first_visit)
    later = [{"unit": unit} for unit, arm in arms.items() for _ in range(visits(unit, arm) - 1)]
    send_batches(service, name, later, outcomes, seed=1)
    trials.all_archived(service, name)
    return service.get(name)["holdout"]


def test_driving_light_users_away_is_no_gain(service, name):
    def is_keen(unit):
        return int(unit[1:]) % 4 == 0

    def clicks(request, arm, random):
        return [{}] * (random.random() < (0.7 if is_keen(request["unit"]) else 0.05))

    holdout = with_holdout(
        service, name, lambda u, arm: 5 if is_keen(u) or arm == "a" else 1, clicks
    )
    assert holdout["rest_mean"] / holdout["rest_visits"] > 1.5 * holdout["holdout_mean"] / 5
    assert holdout["verdict"] in ("undecided", "worse")
    assert (holdout["per"], holdout["units"], holdout["holdout_visits"]) == ("unit", 800, 5)


def test_bringing_users_back_is_a_gain_though_each_visit_earns_less(service, name, tmp_path):
    def orders(request, arm, random):
        return [{"reward": random.uniform(0, 2) * {"a": 9.6, "b": 4.2}[arm]}]

    holdout = with_holdout(service, name, lambda unit, arm: 5 if arm == "b" else 1, orders)
    assert (holdout["verdict"], holdout["visits_per_unit"]) == ("better", pytest.approx(3, abs=0.3))
    assert holdout["gain"]["low"] < 21 - 9.6 < holdout["gain"]["high"]
    assert holdout["total_gain"] == pytest.approx(400 * holdout["gain"]["value"], rel=0.15)

    logs, page = service.logs / f"experiment={name}", tmp_path / "page.html"
    [result] = json.loads(invoke(logs, "--policy=holdout", "--json").stdout)["policies"]
    assert result["verdict"] == "worse"
    assert result["lift"]["value"] == pytest.approx(-holdout["gain"]["value"])
    text = " ".join(invoke(logs, "--policy=holdout", "--html", page).stdout.split())
    for told in (text, page.read_text()):
        assert "more per unit than the holdout" in told
    assert "worse" not in text


def test_an_arm_that_is_added_as_all_rates_rise_is_not_proven(service, name):
    terms = {"policy": {"type": "uniform"}, "reward_window_s": trials.WINDOW_S}
    for arms, rate in ((["a"], 0.1), (["a", "b"], 0.4)):
        service.put(name, arms=arms, **terms)
        send_batches(service, name, [{}] * 1600, lambda r, a, x, p=rate: [{}] * (x.random() < p))
    trials.all_archived(service, name)
    arms, leader = service.arms(name), service.get(name)["leader"]
    assert arms["b"]["observed"]["low"] > arms["a"]["observed"]["high"]
    assert (leader["arm"], leader["proven"]) == ("b", False)


def test_open_decisions_prove_nothing(service, name):
    service.put(name, arms=["quick", "slow"], policy={"type": "uniform"})
    send_batches(service, name, [{}] * 1000, lambda request, arm, _: [{}] * (arm == "quick"))
    leader = service.get(name)["leader"]
    assert (leader["arm"], leader["proven"]) == ("quick", False)
