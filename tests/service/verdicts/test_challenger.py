"""A challenger's share of the traffic, and what the log then says about it."""

import json
import math
import re

import pytest

from harness.models import random_model
from harness.traffic import assert_frequencies_match, in_parallel, send_visitors, wait_for_rows
from propense import PropenseError, evaluate
from propense_policies.trained.model import dump_model


def trial(policy, share):
    return {"policy": policy, "share": share}


def upload(service, name, *arguments, **options):
    file = dump_model(random_model(*arguments, **options))
    return service.http.put(f"/models/{name}", content=file)


def assert_mixtures(rows, share):
    for row in rows:
        mixed = (1 - share) * row["champion_propensity"] + share * row["challenger_propensity"]
        assert row["propensity"] == pytest.approx(mixed, rel=1e-12)
        assert row["propensity"] == row["probabilities"][row["arms"].index(row["arm"])]
        assert row["challenger_share"] == share


def test_the_logged_propensity_is_the_mixtures(service, name):
    report = service.put(
        name,
        arms=["a", "b", "c", "d"],
        policy={"type": "uniform"},
        floor=0,
        challenger=trial({"type": "epsilon_greedy", "epsilon": 0}, 0.2),
        initial_counts={"d": {"pulls": 10**6, "reward_sum": 10**6}},
        reward_window_s=1,
    )
    assert [arm["probability"] for arm in report["arms"]] == pytest.approx([0.2, 0.2, 0.2, 0.4])
    send_visitors(service.url, name, dict.fromkeys("abcd", 0), 4000)
    rows = wait_for_rows(service.logs, name, 4000)
    assert all(row["probabilities"] == pytest.approx([0.2, 0.2, 0.2, 0.4]) for row in rows)
    assert_mixtures(rows, 0.2)
    assert_frequencies_match(rows)
    assert json.loads(rows[0]["challenger"])["type"] == "epsilon_greedy"


@pytest.mark.parametrize(
    ("champion", "challenger", "verdicts"),
    [("uniform", "thompson", ["worse", "better"]), ("thompson", "uniform", ["better", "worse"])],
)
def test_the_comparison_finds_the_better_policy(service, name, champion, challenger, verdicts):
    rates = {"a": 0.05, "b": 0.05, "c": 0.8}
    config = {"arms": list(rates), "policy": {"type": champion}, "reward_window_s": 2}
    service.put(name, **config)
    send_visitors(service.url, name, rates, 80)
    service.put(name, **config, challenger=trial({"type": challenger}, 0.3))
    send_visitors(service.url, name, rates, 2400)
    assert_frequencies_match(wait_for_rows(service.logs, name, 2480))
    result = evaluate(service.logs, ["champion", "challenger"], experiment=name)
    assert result.rows == 2400
    assert [policy.verdict for policy in result.policies] == verdicts


def test_a_contextual_challenger_learns_from_all_the_traffic_and_wins(service, name):
    service.put(name, arms=["a", "b"], challenger=trial({"type": "linucb"}, 0.2), reward_window_s=2)

    def visit(connection, random):
        taste = random.choice("ab")
        decision = connection.post("/choose", {"experiment": name, "context": {"likes": taste}})[1]
        if decision["arm"] == taste:
            connection.post("/reward", {"decision_id": decision["decision_id"]})

    in_parallel(service.url, visit, 400)
    wait_for_rows(service.logs, name, 400)
    in_parallel(service.url, visit, 2400)
    rows = wait_for_rows(service.logs, name, 2800)
    assert_mixtures(rows, 0.2)
    assert_frequencies_match(rows)
    assert evaluate(service.logs, "challenger", experiment=name).policies[0].verdict == "better"
    assert service.get(name)["model"]["pulls"] == 2800


@pytest.mark.parametrize("items", [20, 400])
def test_one_model_challenges_another(service, name, items):
    for seed in (1, 2):
        upload(service, f"{name}-{seed}", items, seed=seed).raise_for_status()
    champion, challenger = ({"type": "model", "name": f"{name}-{seed}"} for seed in (1, 2))
    service.put(name, policy=champion, challenger=trial(challenger, 0.4), reward_window_s=1)

    def visit(connection, random):
        body = {"experiment": name, "context": {"user": "u1"}, "exclude": ["item-3"]}
        assert connection.post("/choose", body)[1]["arm"] != "item-3"

    in_parallel(service.url, visit, 1200)
    rows = wait_for_rows(service.logs, name, 1200)
    assert_mixtures(rows, 0.4)
    assert rows[0]["challenger_model"] not in (None, rows[0]["model"])
    result = evaluate(service.logs, ["challenger"], experiment=name)
    assert result.audit.frequencies == "agree"
    # Weights are at most 1 / share, so this is Hoeffding's bound at one in a billion.
    tolerance = math.sqrt(math.log(2e9) / (2 * 1200)) / 0.4
    assert result.policies[0].diagnostics.mean_weight == pytest.approx(1, abs=tolerance)
    assert service.http.delete(f"/models/{name}-2").status_code == 409


def test_a_challenger_that_could_not_be_served_is_refused(service, name):
    def put(**config):
        return service.http.put(f"/experiments/{name}", json=config)

    model = {"type": "model", "name": name}
    assert put(arms=["a"], challenger=trial(model, 0.1)).json()["error"]["code"] == "unknown_model"
    config = {"policy": model, "challenger": trial({"type": "thompson"}, 0.1)}
    upload(service, name, 10, width=2).raise_for_status()
    put(**config).raise_for_status()
    assert upload(service, name, 5001, width=2).status_code == 422
    put(policy=model).raise_for_status()
    upload(service, name, 5001, width=2).raise_for_status()
    assert "only another model" in put(**config).json()["error"]["message"]


def test_only_the_rows_of_one_trial_are_compared(service, name):
    def logged_under(challenger, rows, champion="uniform", since=None):
        config = {"policy": {"type": champion}, "challenger": challenger}
        service.put(name, arms=["a", "b"], reward_window_s=1, **config)
        service.choose(name)
        wait_for_rows(service.logs, name, rows)
        return evaluate(service.logs, "challenger", experiment=name, since=since)

    def start_of_second(role, *arguments, **options):
        with pytest.raises(PropenseError, match=f"two {role}s.*--since") as refusal:
            logged_under(*arguments, **options)
        return re.search(r" from (\S+)", str(refusal.value))[1]

    with pytest.raises(PropenseError, match="no decision here was made under a challenger"):
        logged_under(None, 1)
    assert logged_under(trial({"type": "ucb"}, 0.1), 2).rows == 1
    result = logged_under(trial({"type": "ucb"}, 0.5), 3).to_dict()
    assert result["rows"] == 2
    sides = {"champion": "uniform", "challenger": "ucb:c=0.5"}
    terms = {"first_version": 2, "last_version": 3, "guardrails": {}, "method": None}
    assert result["trial"] == sides | terms

    since = start_of_second("champion", trial({"type": "ucb"}, 0.5), 4, "thompson")
    assert evaluate(service.logs, "challenger", experiment=name, since=since).rows == 1
    upload(service, name, 5, seed=1)
    model = trial({"type": "model", "name": name}, 0.5)
    since = start_of_second("challenger", model, 5, "thompson", since)
    upload(service, name, 5, seed=2)
    start_of_second("challenger", trial(model["policy"], 0.4), 6, "thompson", since)
