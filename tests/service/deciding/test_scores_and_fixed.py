"""The policies that learn nothing."""

import json
import math

import pytest

from harness.traffic import assert_frequencies_match, in_parallel, wait_for_rows
from propense import PropenseError, evaluate
from propense.simulation.engine import simulate
from propense.simulation.environments import Arms


def propensities(service, name, **request):
    found = {}
    while sum(found.values()) < 1 - 1e-9:
        decision = service.choose(name, **request)
        found[decision["arm"]] = decision["propensity"]
    return found


def test_fixed_splits_by_weight_among_the_eligible_arms_above_the_floor(service, name):
    policy = {"type": "fixed", "weights": {"a": 30, "b": 10}}
    service.put(name, arms=list("abc"), policy=policy, floor=0)
    assert propensities(service, name) == {"a": 0.75, "b": 0.25}
    assert propensities(service, name, exclude=["a"]) == {"b": 1}
    assert propensities(service, name, arms=["x", "y"]) == {"x": 0.5, "y": 0.5}
    service.put(name, arms=list("abc"), policy={"type": "fixed", "arm": "b"}, floor=0.6)
    assert propensities(service, name) == pytest.approx({"a": 0.2, "b": 0.6, "c": 0.2})


def scored(**scores):
    return [{"id": arm, "score": score} for arm, score in scores.items()]


def test_scores_explores_by_the_gaps_whatever_their_unit(service, name):
    service.put(name, policy={"type": "scores", "temperature": 1}, floor=0)
    weights = {"a": 1, "b": math.exp(-0.25), "c": math.exp(-1)}
    expected = {arm: weight / sum(weights.values()) for arm, weight in weights.items()}
    for a, b, c in ((4, 3, 0), (-1e-9, -2e-9, -5e-9), (1.6e308, 0.8e308, -1.6e308)):
        assert propensities(service, name, arms=scored(a=a, b=b, c=c)) == pytest.approx(expected)
    assert propensities(service, name, arms=scored(a=1, b=1)) == {"a": 0.5, "b": 0.5}
    reply = service.http.post("/choose", json={"experiment": name, "arms": [*scored(a=1), "b"]})
    assert (reply.status_code, "'b' has no score" in reply.text) == (422, True)


def test_one_model_is_tried_against_another_by_their_fields(service, name):
    old, new = ({"type": "scores", "temperature": 0, "field": f} for f in ("score", "models.new"))
    challenger = {"policy": new, "share": 0.25}
    service.put(name, policy=old, challenger=challenger, floor=0, reward_window_s=1)
    arms = [{"id": "ab"[n], "score": -n, "features": {"models": {"new": n}}} for n in range(2)]
    made = service.choose_many(name, [{"arms": arms}] * 100)
    assert {one["arm"]: one["propensity"] for one in made} == {"a": 0.75, "b": 0.25}
    service.reward(next(one for one in made if one["arm"] == "b"))
    reply = service.http.post("/choose", json={"experiment": name, "arms": scored(a=1)})
    assert (reply.status_code, "'a' has no models.new" in reply.text) == (422, True)
    rows = wait_for_rows(service.logs, name, 100)
    # As in earlier releases, whose trials and sticky units know a policy by its JSON.
    assert rows[0]["policy_parameters"] == '{"temperature":0.0,"scale":null}'
    specs = ["scores:temperature=0,field=models.new,floor=0", "always:b"]
    by_field, always = evaluate(service.logs, specs, experiment=name).policies
    assert by_field.estimates["ips"] == always.estimates["ips"]
    assert by_field.estimates["ips"].value > 0


def test_the_log_has_the_scores_and_the_true_propensities(service, name):
    arms = [{"id": "a", "features": {"size": 2}}, "b", "c"]
    challenger = {"policy": {"type": "fixed", "weights": {"b": 1, "c": 2}}, "share": 0.3}
    service.put(
        name, arms=arms, policy={"type": "scores"}, challenger=challenger, reward_window_s=1
    )

    def visit(connection, random):
        given = {arm: random.random() for arm in "abc"}
        decision = connection.post("/choose", {"experiment": name, "arms": scored(**given)})[1]
        connection.post(
            "/reward", {"decision_id": decision["decision_id"], "reward": given[decision["arm"]]}
        )

    in_parallel(service.url, visit, 1200)
    rows = wait_for_rows(service.logs, name, 1200)
    features = [json.loads(row["arm_features"]) for row in rows]
    assert features[0]["a"].keys() == {"size", "score"}
    for arm in "abc":
        leads = [max(own, key=lambda one: own[one]["score"]) == arm for own in features]
        assert_frequencies_match([row for row, lead in zip(rows, leads, strict=True) if lead])
    specs = ["scores:temperature=0", "fixed:a=1,b=1"]
    greedy, split = evaluate(service.logs, specs, experiment=name).policies
    assert greedy.value.low < 0.7375 < greedy.value.high  # the best of three, less the floor
    assert split.value.low < 0.5 < split.value.high
    assert greedy.value.value > split.value.value
    with pytest.raises(PropenseError, match="no arm 'z'"):
        evaluate(service.logs, "fixed:arm=z", experiment=name)


def test_they_are_simulated_or_say_why_not(tmp_path):
    arms = Arms([0.0, 1.0], 200)
    [result] = simulate(arms, ["fixed:arm=1"], runs=2, logs=tmp_path).policies
    assert result.total_reward.mean == 200
    for spec, message in (("scores", "no scores"), ("fixed:arm=2", "only the arms")):
        with pytest.raises(PropenseError, match=message):
            simulate(arms, [spec])
    with pytest.raises(PropenseError, match="needs a `score`"):
        evaluate(tmp_path, "scores")
