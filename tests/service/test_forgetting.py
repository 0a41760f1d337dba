import asyncio
import time

import pytest

from propense.store.experiments import read_state
from propense.store.link import Link
from propense_policies import POLICIES
from tests.support.processes import eventually
from tests.support.traffic import send_visitors, wait_for_rows


@pytest.mark.parametrize("policy", sorted(set(POLICIES) - {"uniform"}))
def test_forgetting_ends_at_the_prior(service, name, policy):
    def odds():
        return [arm["probability"] for arm in service.get(name)["arms"]]

    config = {"arms": ["a", "b"], "policy": {"type": policy}}
    service.put(name, **config)
    send_visitors(service.url, name, {"a": 1, "b": 0}, 80)
    waiting = service.choose(name, arms=["b"])
    eventually(lambda: odds()[0] > 0.8)

    service.put(name, **config, half_life_s=0.001)
    time.sleep(1.1)  # past the point where a double can hold the discount
    assert service.reward(waiting).status_code == 200
    eventually(lambda: odds() == pytest.approx([0.5, 0.5]))
    assert service.get(name)["decisions"] == sum(a["pulls"] for a in service.arms(name).values())


def test_a_late_reward_is_discounted_as_of_its_decision(redis_server, start_service):
    service = start_service("--redis-url", redis_server.url)
    service.put("e", arms=["a"], half_life_s=0.5, policy={"type": "linucb"})
    decision = service.choose("e")
    time.sleep(1)
    service.reward(decision)

    async def totals():
        async with Link(redis_server.url) as link:
            return (await read_state(link, "e")).arms["a"]

    arm = asyncio.run(totals())
    assert (arm.pulls, arm.reward_sum) == (1, 1)
    assert arm.recent_pulls <= 0.25
    # The pull is counted when it is stored, a moment after it was decided.
    assert arm.recent_sum == pytest.approx(arm.recent_pulls, rel=0.2)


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
