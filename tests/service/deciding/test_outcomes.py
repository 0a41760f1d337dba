"""Rewards that add up, metrics, and decisions that count only once they are shown."""

import json

import pytest

from harness.processes import eventually
from harness.traffic import wait_for_rows
from propense.domain import limits

METRICS = {
    "complaint": {"range": [0, 1], "better": "lower", "guardrail": True},
    "items": {"range": [0, 5], "aggregation": "sum"},
}


def status(reply):
    return reply.json().get("status") or reply.json()["error"]["message"]


@pytest.mark.parametrize(
    ("settings", "sent", "reward", "raw"),
    [
        ({}, [3, 7], 3, 3),
        ({"reward_aggregation": "last"}, [3, 7, 2], 2, 2),
        ({"reward_aggregation": "max"}, [0, 7, 2], 7, 7),
        ({"reward_aggregation": "sum"}, [3, 4, -2], 5, 5),
        ({"reward_aggregation": "sum"}, [30, -25], 5, 5),
        ({"reward_aggregation": "sum"}, [8, 8], 10, 16),
        ({"reward_aggregation": "sum"}, [-3], 0, -3),
        ({"reward_aggregation": "sum"}, [1e308, 1e308], 10, 1.7976931348623157e308),
        ({"clip_rewards": True}, [99, 1], 10, 99),
        ({"clip_rewards": True, "reward_aggregation": "max"}, [99, 20], 10, 99),
        ({"reward_aggregation": "sum"}, [], 1, 1),
    ],
)
def test_the_policy_and_the_log_get_the_same_total(service, name, settings, sent, reward, raw):
    service.put(
        name, arms=["a"], reward_range=[0, 10], default_reward=1, reward_window_s=2, **settings
    )
    decision = service.choose(name)
    service.put(name, arms=["a"], reward_range=[0, 10])  # The decision keeps its own terms.
    for value in sent:
        service.reward(decision, reward=value).raise_for_status()
    arm = service.arms(name)["a"]
    assert (arm["pulls"], arm["reward_sum"]) == (1, reward)
    [row] = wait_for_rows(service.logs, name, 1)
    assert (row["reward"], row["raw_reward"], row["rewarded"]) == (reward, raw, bool(sent))


@pytest.mark.parametrize("how", ["first", "last", "max"])
def test_a_reward_outside_the_range_is_refused_and_keeps_its_id_free(service, name, how):
    service.put(name, arms=["a"], reward_aggregation=how)
    decision = service.choose(name)
    assert "outside" in status(service.reward(decision, reward=2, reward_id="x"))
    assert status(service.reward(decision, reward=1, reward_id="x")) == "recorded"


def test_an_id_counts_once_for_a_decision(service, name):
    service.put(name, arms=["a", "b"], reward_aggregation="sum", reward_range=[0, 100])
    first, second = (service.choose(name, slots=2) for _ in range(2))
    sent = [
        (first, "a", "x"),
        (first, "a", "y"),
        (first, "a", "x"),
        (first, "b", "x"),
        (second, "a", "x"),
    ]
    found = [status(service.reward(one, arm=arm, reward_id=id)) for one, arm, id in sent]
    assert found == ["recorded", "recorded", "duplicate", "duplicate", "recorded"]
    assert [arm["reward_sum"] for arm in service.arms(name).values()] == [3, 0]


def test_a_decision_takes_a_bounded_number_of_rewards(service, name):
    service.put(name, arms=["a"], reward_aggregation="sum", reward_range=[0, 1e6])
    decision = service.choose(name)
    rewards = [
        {"decision_id": decision["decision_id"], "reward_id": str(n)} for n in range(limits.REWARDS)
    ]
    service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()
    assert "add some up" in status(service.reward(decision))
    assert status(service.reward(decision, reward_id="7")) == "duplicate"
    assert service.arms(name)["a"]["reward_sum"] == limits.REWARDS


def test_metrics_are_logged_and_not_learned_from(service, name):
    service.put(name, arms=["a", "b"], metrics=METRICS, reward_window_s=2)
    page = service.choose(name, slots=2)
    service.put(name, arms=["a", "b"], metrics={"later": {}})
    sent = [("complaint", 1, None), ("complaint", 0, None), ("items", 4, "1"), ("items", 3, "1")]
    found = [status(service.reward(page, metric=m, reward=r, slot=s)) for m, r, s in sent]
    assert found == ["recorded", "duplicate", "recorded", "recorded"]
    assert "which were: complaint, items" in status(service.reward(page, metric="later"))
    assert "range of complaint [0, 1]" in status(service.reward(page, metric="complaint", reward=2))
    report = service.get(name)
    assert (report["rewards"], sum(arm["reward_sum"] for arm in report["arms"])) == (0, 0)
    rows = wait_for_rows(service.logs, name, 2)
    assert [json.loads(row["metrics"]) for row in rows] == [{"complaint": 1}, {"items": 5}]
    assert not any(row["rewarded"] for row in rows)
    assert json.loads(rows[0]["metric_definitions"])["complaint"] == METRICS["complaint"]


@pytest.mark.parametrize("kind", ["auto", "linucb"])
def test_a_model_learns_the_total_and_only_what_was_shown(service, name, kind):
    """Each `flashy` order is larger, and is refunded."""
    service.put(
        name,
        policy={"type": kind},
        arms=["flashy", "solid"],
        reward_aggregation="sum",
        reward_range=[0, 100],
    )
    rewards = []
    for arm, amounts in (("flashy", [90, -85]), ("solid", [20, 20])):
        told = service.choose_many(name, [{"arms": [arm], "deferred": True}] * 60)
        for decision in told[:50]:
            service.activate(decision).raise_for_status()
        rewards += [{"decision_id": d["decision_id"], "reward": r} for d in told for r in amounts]
    service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()
    eventually(lambda: service.arms(name)["solid"]["probability"] > 0.9)
    eventually(lambda: service.get(name)["model"]["pulls"] == 100)
    assert [arm["reward_sum"] for arm in service.arms(name).values()] == [250, 2000]


def test_a_deferred_decision_counts_once_it_is_activated(service, name):
    def totals():
        report = service.get(name)
        return (
            report["decisions"],
            report["rewards"],
            report["arms"][0]["pulls"],
            report["arms"][0]["reward_sum"],
        )

    service.put(name, arms=["a"], reward_window_s=3)
    early, _, never = (service.choose(name, deferred=True, key=key) for key in "xyz")
    for decision in (early, never):
        assert status(service.reward(decision)) == "recorded"
    assert totals() == (0, 0, 0, 0)
    assert [status(service.activate(early)) for _ in range(2)] == ["recorded", "duplicate"]
    assert totals() == (1, 1, 1, 1)
    by_key = {"experiment": name, "key": "y"}
    assert status(service.http.post("/activate", json=by_key)) == "recorded"
    service.http.post("/reward", json=by_key | {"reward": 0.5}).raise_for_status()
    assert status(service.activate(service.choose(name))) == "duplicate"
    assert totals() == (3, 2, 3, 1.5)

    rows = wait_for_rows(service.logs, name, 4)
    assert {row["key"]: row["shown"] for row in rows} == {
        "x": True,
        "y": True,
        "z": False,
        None: True,
    }
    assert service.activate(never).status_code == 410
    assert service.activate({"decision_id": "nonsense"}).status_code == 404


def test_asking_again_without_deferring_activates(service, name):
    service.put(name, arms=["a", "b"])
    prefetched = service.choose(name, key="k", deferred=True)
    assert service.choose(name, key="k", deferred=True) == prefetched
    assert service.get(name)["decisions"] == 0
    assert service.choose(name, key="k") == prefetched
    assert service.get(name)["decisions"] == 1


def test_a_mean_is_of_all_the_values_of_a_stay_however_they_come(service, name):
    settings = {"reward_aggregation": "mean", "reward_range": [0, 10], "sticky_s": 60}
    service.put(
        name, arms=["a"], metrics={"stars": {"range": [0, 5]}}, reward_window_s=3, **settings
    )
    draw = service.choose(name, unit=5001, deferred=True)
    for value in (1, 2):
        service.reward(draw, reward=value).raise_for_status()
    service.activate(draw)
    repeat = service.choose(name, unit="5001")
    for fields in [{"reward": 9, "reward_id": "x"}] * 2 + [
        {"metric": "stars", "reward": n} for n in (2, 5)
    ]:
        service.reward(repeat, **fields).raise_for_status()
    assert (repeat["source"], service.arms(name)["a"]["reward_sum"]) == ("repeat", pytest.approx(4))
    rows = wait_for_rows(service.logs, name, 2)
    assert [(row["unit"], row["reward"]) for row in rows] == [("5001", 1.5), ("5001", 9)]
    assert (sum(row["stay_reward"] for row in rows), rows[1]["metrics"]) == (
        pytest.approx(4),
        '{"stars":3.5}',
    )
