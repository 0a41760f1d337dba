import asyncio
import os
import signal
import time

import pytest

from harness.processes import eventually
from harness.traffic import in_parallel
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.jobs.learner import Learner
from propense.store.experiments.versions import put_experiment
from propense.store.learning import backlog
from propense.store.learning.learned import LearnedModels
from propense.store.redis.link import Link
from tests.support.serving import InProcess

CONTEXTUAL = ["linucb", "lints", "squarecb"]


def wait_until_learned(service, name, pulls):
    eventually(lambda: service.get(name)["model"]["pulls"] >= pulls)
    time.sleep(0.6)  # for the rewards behind those pulls, and then for each worker


def send(service, name, request, click_rate, count):
    """Only clicks are reported."""

    def visit(connection, random):
        body = {"experiment": name, **request(random)}
        decision = connection.post("/choose", body)[1]
        if random.random() < click_rate(body, decision["arm"]):
            connection.post("/reward", {"decision_id": decision["decision_id"]})

    in_parallel(service.url, visit, count)


@pytest.mark.parametrize("policy", CONTEXTUAL)
def test_each_segment_gets_its_own_best_arm(service, name, policy):
    best = {"ios": "a", "android": "b", "web": "c"}
    service.put(name, arms=["a", "b", "c"], policy={"type": policy}, floor=0.3)

    def request(random):
        noise = {"age": random.randint(18, 80), "price": random.uniform(0, 2e4)}
        return {"context": {"device": random.choice(list(best)), **noise}}

    def click_rate(body, arm):
        return 0.7 if best[body["context"]["device"]] == arm else 0.1

    for sent in (400, 800, 1200):
        send(service, name, request, click_rate, 400)
        wait_until_learned(service, name, sent)
    for device, arm in best.items():
        decision = service.choose(name, context={"device": device, "unheard-of": True})
        assert (decision["propensity"] > 0.6) == (decision["arm"] == arm)
        strongest = max(service.arms(name)[arm]["effects"], key=lambda one: one["effect"])
        assert (strongest["field"], strongest["value"]) == ("device", device)


def test_a_new_article_is_ranked_by_its_features(service, name):
    service.put(name, policy={"type": "linucb"}, floor=0.3)

    def articles(day):
        return [{"id": f"{t}-{day}", "features": {"topic": t}} for t in ("sport", "arts", "money")]

    def click_rate(_, arm):
        return 0.7 if arm.startswith("arts") else 0.1

    send(service, name, lambda random: {"arms": articles(random.randrange(30))}, click_rate, 800)
    wait_until_learned(service, name, 800)
    decision = service.choose(name, arms=articles("new"))
    assert decision["propensity"] == pytest.approx(0.8 if decision["arm"] == "arts-new" else 0.1)
    assert service.get(name)["model"]["feature_effects"][0]["value"] == "arts"


def test_a_deleted_experiment_leaves_no_model_to_its_successor(service, name):
    service.put(name, arms=["a"], policy={"type": "linucb"})
    decision = service.choose(name)
    wait_until_learned(service, name, 1)
    service.http.delete(f"/experiments/{name}")
    service.put(name, arms=["a"], policy={"type": "linucb"})
    service.reward(decision)
    service.choose(name)
    wait_until_learned(service, name, 1)
    assert service.get(name)["model"]["pulls"] == 1


def test_each_decision_is_learned_once_across_replicas_and_kills(
    redis_server, start_service, tmp_path
):
    replicas = [start_service("--redis-url", redis_server.url, folder=tmp_path / n) for n in "ab"]
    replicas[0].put("e", arms=["a", "b"], policy={"type": "lints"})
    for replica in replicas * 2:
        send(replica, "e", lambda r: {"context": {"x": r.random()}}, lambda *_: 0.5, 400)
        for learner in replica.children("learner"):
            os.kill(learner, signal.SIGKILL)
    eventually(lambda: not redis_server.client.exists("propense:{e}:lessons"))

    async def stored_model():
        async with Link(redis_server.url) as link:
            await (copy := LearnedModels("e")).update(link)
            return copy.linear

    learned = {
        a: (s.gram[0, 0], s.moment[0]) for a, s in asyncio.run(stored_model()).sums.arms.items()
    }
    assert learned == {a: (s["pulls"], s["reward_sum"]) for a, s in replicas[0].arms("e").items()}


def test_a_learner_paused_past_its_lease_cannot_commit(redis_server, monkeypatch):
    monkeypatch.setattr(backlog, "LEASE_US", 0)

    async def scenario():
        async with Link(redis_server.url) as link:
            await put_experiment(
                link, "e", ExperimentConfig(arms=["a"], policy={"type": "linucb"}), "put"
            )
            decider = InProcess(link)
            await decider.choose(ChooseRequest(experiment="e"))
            [stale] = await backlog.claim_backlogs(link, {"e": 10_000}, "paused")
            await Learner(link).one_pass()
            await decider.choose(ChooseRequest(experiment="e"))
            assert not await LearnedModels("e").commit(link, stale)
            await Learner(link).one_pass()
            await (copy := LearnedModels("e")).update(link)
            return copy.linear.sums.arms["a"].gram[0, 0]

    assert asyncio.run(scenario()) == 2
