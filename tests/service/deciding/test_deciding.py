import time
from collections import Counter

import pytest

from harness.processes import eventually
from harness.traffic import assert_frequencies_match, in_parallel, send_visitors, wait_for_rows
from tests.support.policies import LEARNING, UNSCORED


def test_a_pull_counts_at_once_and_its_reward_corrects_it(service, name):
    service.put(name, arms=["a"], reward_range=[-5, 20], default_reward=-1)
    decision = service.choose(name)
    assert decision.keys() == {"decision_id", "experiment", "arm", "propensity", "version"}
    assert service.arms(name)["a"]["reward_sum"] == -1

    assert service.reward(decision, reward=19.99).json() == {"status": "recorded"}
    assert service.reward(decision, reward=3).json() == {"status": "duplicate"}
    arm = service.arms(name)["a"]
    assert (arm["pulls"], arm["reward_sum"]) == (1, pytest.approx(19.99))


def test_a_reward_counts_once_however_many_send_it(service, name):
    service.put(name, arms=["a"])
    ids = [service.choose(name)["decision_id"] for _ in range(25)]

    def reward_all(connection, _):
        return [connection.post("/reward", {"decision_id": one})[1]["status"] for one in ids]

    statuses = Counter(s for sent in in_parallel(service.url, reward_all, 16, 16) for s in sent)
    assert statuses == {"recorded": 25, "duplicate": 25 * 15}
    assert service.arms(name)["a"]["reward_sum"] == 25


def test_concurrent_requests_with_one_key_get_one_decision(service, name):
    service.put(name, arms=list("abcdef"))
    body = {"experiment": name, "key": "user {17}:é"}
    replies = in_parallel(service.url, lambda link, _: link.post("/choose", body), 64, 16)
    assert all(reply == replies[0] for reply in replies)
    assert service.get(name)["decisions"] == 1
    assert service.http.post("/reward", json=body).json() == {"status": "recorded"}
    assert service.reward(replies[0][1]).json() == {"status": "duplicate"}


def test_a_key_is_decided_again_when_its_arm_is_not_eligible(service, name):
    service.put(name, arms=["a", "b"])
    first = service.choose(name, key="k")
    second = service.choose(name, key="k", exclude=[first["arm"]])
    assert second["arm"] != first["arm"]
    assert second["propensity"] == 1
    assert service.choose(name, key="k") == second
    assert service.reward(first).json() == {"status": "recorded"}


def test_a_closed_window_refuses_rewards_and_frees_the_key(service, name):
    service.put(name, arms=["a"], reward_window_s=1)
    decision = service.choose(name, key="k")
    time.sleep(1.01)
    assert service.reward(decision).json()["error"]["code"] == "window_closed"
    wait_for_rows(service.logs, name, 1)
    assert service.reward(decision).status_code == 410
    assert service.choose(name, key="k")["decision_id"] != decision["decision_id"]
    assert service.arms(name)["a"]["reward_sum"] == 0


def test_an_unknown_decision_changes_nothing(service, name):
    service.put(name, arms=["a"])
    real = service.choose(name)["decision_id"]
    before = service.lasting(name)
    guessed = real[:-1] + ("0" if real[-1] != "0" else "1")
    for body in (
        {"decision_id": guessed},
        {"decision_id": "nonsense"},
        {"decision_id": real.replace(name, "other")},
        {"decision_id": real, "experiment": "other"},
        {"experiment": name, "key": "nobody"},
    ):
        reply = service.http.post("/reward", json=body)
        assert (reply.status_code, reply.json()["error"]["code"]) == (404, "unknown_decision")
    assert service.lasting(name) == before


def test_a_request_can_bring_a_thousand_arms(service, name):
    service.put(name)
    decision = service.choose(name, arms=[f"article-{n}" for n in range(1000)])
    assert decision["propensity"] == pytest.approx(0.001)
    service.reward(decision)
    assert service.arms(name)[decision["arm"]]["mean"] == 1


@pytest.mark.parametrize("policy", LEARNING)
def test_the_better_arm_soon_has_most_of_the_traffic(service, name, policy):
    # The floor lets softmax recover from an unlucky first pull.
    service.put(name, arms=["poor", "good"], policy={"type": policy}, floor=0.2)
    for _ in range(4):
        send_visitors(service.url, name, {"poor": 0.1, "good": 0.9}, 120)
        time.sleep(0.11)
    eventually(lambda: service.arms(name)["good"]["probability"] > 0.5)  # A fit takes a moment.
    later = send_visitors(service.url, name, {"poor": 0.1, "good": 0.9}, 400)
    assert sum(decision["arm"] == "good" for decision in later) > 200


@pytest.mark.parametrize("policy", UNSCORED)
def test_the_log_holds_each_decision_as_its_caller_was_told(service, name, policy):
    rates = {"a": 0.2, "b": 0.25, "c": 0.3, "d": 0.1}
    service.put(name, arms=list(rates), policy={"type": policy}, floor=0.3, reward_window_s=1)
    told = send_visitors(service.url, name, rates, 4000, connections=32)
    rows = wait_for_rows(service.logs, name, len(told))

    assert sorted(
        (r["decision_id"], r["arm"], r["propensity"], r["reward"]) for r in rows
    ) == sorted((d["decision_id"], d["arm"], d["propensity"], d["clicked"]) for d in told)
    assert all(r["probabilities"][r["arms"].index(r["arm"])] == r["propensity"] for r in rows)
    assert {arm: one["pulls"] for arm, one in service.arms(name).items()} == Counter(
        row["arm"] for row in rows
    )
    assert_frequencies_match(rows)
