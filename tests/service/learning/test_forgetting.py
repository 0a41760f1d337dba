import asyncio
import struct
import time
from random import Random

import numpy as np
import pytest

from harness.processes import eventually
from harness.traffic import send_visitors, wait_for_rows
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.experiments.service import ExperimentService
from propense.jobs.learner import Learner
from propense.store.experiments.reading import read_experiment
from propense.store.experiments.versions import live_version
from propense.store.learning.learned import LearnedModels
from propense.store.redis.link import Link
from propense_policies.state.counts import ArmCounts
from propense_policies.state.forgetting import Forgetting
from propense_policies.visits import Feedback, Item
from tests.support.policies import LEARNING
from tests.support.serving import InProcess


@pytest.mark.parametrize("policy", LEARNING)
def test_forgetting_ends_at_the_prior(service, name, policy):
    def probabilities_of():
        return [arm["probability"] for arm in service.get(name)["arms"]]

    config = {"arms": ["a", "b"], "policy": {"type": policy}}
    service.put(name, **config)
    send_visitors(service.url, name, {"a": 1, "b": 0}, 80)
    waiting = service.choose(name, arms=["b"])
    eventually(lambda: probabilities_of()[0] > 0.8)

    service.put(name, **config, half_life_s=0.001)
    time.sleep(1.1)  # past the point where a double can hold the discount
    assert service.reward(waiting).status_code == 200
    eventually(lambda: probabilities_of() == pytest.approx([0.5, 0.5]))
    assert service.get(name)["decisions"] == sum(a["pulls"] for a in service.arms(name).values())


def test_a_late_reward_is_discounted_as_of_its_decision(redis_server, start_service):
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a"], half_life_s=0.5, policy={"type": "linucb"})
    decision = service.choose("e")
    time.sleep(1)
    service.reward(decision)

    async def totals():
        async with Link(redis_server.url) as link:
            return (await read_experiment(link, "e")).arms["a"]

    arm = asyncio.run(totals())
    assert (arm.pulls, arm.reward_sum) == (1, 1)
    assert arm.recent_pulls <= 0.25
    assert arm.recent_sum == pytest.approx(arm.recent_pulls)


def test_a_new_half_life_applies_from_the_change():
    forgetting = Forgetting(4, earlier=((10, 1), (20, np.inf)))
    assert forgetting.halvings(np.array([8, 15, 24, 32]), 28).tolist() == [4, 2, 1, -1]


@pytest.mark.slow
def test_redis_counts_as_the_policies_own_state_does(redis_server):
    """Random pulls, late rewards, half-lives and initial counts, told to both."""
    random, arms = Random(0), ["a", "b", "c"]
    items = [Item(arm, {}) for arm in arms]
    rows, ended, given = [], [], {}  # A row is an arm, a time, and the three sums.

    async def scenario():
        async with Link(redis_server.url) as link:
            service, learner = ExperimentService(link), Learner(link)
            decider = InProcess(link)
            config = {"reward_range": (-1, 3), "default_reward": 1, "policy": {"type": "linucb"}}
            await service.put("e", ExperimentConfig(arms=arms, floor=1, **config))
            waiting, half_life_s = [], None

            async def change(**fields):
                await service.patch("e", fields)
                return (await live_version(link, "e")).at_us / 1e6

            for step in range(1, 121):
                await asyncio.sleep(0.005)
                decision, _ = await decider.choose(ChooseRequest(experiment="e"))
                waiting.append(decision)
                rows.append((decision.arm, decision.timestamp / 1e6, 1, 1, 1))
                if step % 3 == 0:
                    late, reward = (
                        waiting.pop(random.randrange(len(waiting))),
                        random.uniform(-1, 3),
                    )
                    await decider.reward(RewardRequest(decision_id=late.decision_id, reward=reward))
                    rows.append((late.arm, late.timestamp / 1e6, 0, reward - 1, reward**2 - 1))
                if step % 20 == 0:
                    earlier, half_life_s = half_life_s, [None, 0.2, 30][step // 20 % 3]
                    ended.append((await change(half_life_s=half_life_s), earlier or np.inf))
                if step % 25 == 0:
                    pulls = 5000 // step
                    counts = {"pulls": pulls, "reward_sum": 2 * pulls, "reward_sd": 0}
                    at_s = await change(initial_counts={"c": counts})
                    added = pulls - given.get("pulls", 0)
                    given.update(pulls=pulls, at_s=given.get("at_s", at_s))
                    rows.append(("c", given["at_s"], added, 2 * added, 4 * added))
                if step % 10 == 0:
                    await learner.one_pass()
            await (linear := LearnedModels("e")).update(link)
            return await read_experiment(link, "e"), linear.linear, half_life_s

    stored, model, half_life_s = asyncio.run(scenario())
    played, times_s, *sums = zip(*rows, strict=True)
    item_of = np.array([arms.index(arm) for arm in played])
    feedback = Feedback([{}], 0 * item_of, items, item_of, *np.array(sums), np.array(times_s))
    twin = ArmCounts(forgetting=Forgetting(half_life_s, tuple(ended)))
    twin.learn(feedback, stored.read_at_us / 1e6)
    for arm in arms:
        expected = twin.sums[:, twin.columns[arm]]
        assert stored.counts.sums[:, stored.counts.columns[arm]] == pytest.approx(
            expected, rel=1e-4
        )
    # The linear model forgets alike. It is not given the initial counts, which only c has.
    for arm in "ab":
        learned = [
            model.sums.arms[arm].gram[0, 0],
            model.sums.arms[arm].moment[0],
            model.sums.arms[arm].squares,
        ]
        assert learned == pytest.approx(twin.sums[:, twin.columns[arm]], rel=1e-4)


def test_initial_counts_can_be_lowered_after_a_change_of_half_life(service, name):
    def patch(**fields):
        return service.http.patch(f"/experiments/{name}", json=fields).raise_for_status().json()

    config = {"arms": ["a", "b"], "policy": {"type": "gaussian_thompson"}, "half_life_s": 0.25}
    service.put(name, **config, initial_counts={"a": {"pulls": 5000, "reward_sum": 260}})
    time.sleep(1)
    service.choose(name, arms=["a"])
    patch(half_life_s=86_400)
    arm, _ = patch(initial_counts={"a": {"pulls": 500, "reward_sum": 26}})["arms"]
    assert (arm["pulls"], arm["reward_sum"]) == (501, 26)
    assert 0.025 <= service.choose(name)["propensity"] <= 0.975


def test_negative_pulls_that_a_release_stored_count_as_none(redis_server, start_service):
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a", "b"], policy={"type": "gaussian_thompson"})
    service.choose("e", arms=["a"])
    broken = struct.pack("<6d", 501, 26, -4186, -217, -217, time.time() * 1e6)
    redis_server.client.hset("propense:{e}:stats", "a", broken)
    assert service.arms("e")["a"]["probability"] == pytest.approx(0.5)
    service.reward(service.choose("e", arms=["a"]))
    assert struct.unpack_from("<6d", redis_server.client.hget("propense:{e}:stats", "a"))[2:5] == (
        1,
        1,
        1,
    )


def test_arms_that_are_no_longer_offered_are_cleared(service, name):
    policy = {"type": "linucb", "alpha": 0}
    service.put(
        name, arms=["kept"], policy=policy, floor=0, reward_window_s=1, forget_arms_after_s=3
    )
    for arm in ("kept", "gone", "offered"):
        service.choose(name, arms=[arm])
    service.reward(service.choose(name, arms=["winner"]))
    eventually(lambda: service.get(name)["model"]["pulls"] == 4)
    time.sleep(0.6)

    def gone():
        decision = service.choose(name, arms=["winner", "offered"])
        assert decision["arm"] == "winner"
        service.reward(decision)
        return "gone" not in service.arms(name)

    eventually(gone)
    assert set(service.arms(name)) == {"kept", "offered", "winner"}
    assert "gone" in [row["arm"] for row in wait_for_rows(service.logs, name, 4)]


def test_gaussian_thompson_learns_revenue(service, name):
    service.put(name, arms=["a", "b"], policy={"type": "gaussian_thompson"}, reward_range=[0, 1e4])
    for arm, prices in [("a", [0, 19.99, 5]), ("b", [0, 49.5, 12])]:
        for price in prices * 15:
            service.reward(service.choose(name, arms=[arm]), reward=price)
    assert service.arms(name)["b"]["probability"] == pytest.approx(0.975)
