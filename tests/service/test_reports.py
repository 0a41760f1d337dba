"""What the console shows: intervals, history and signs of trouble."""

import asyncio
import time

import numpy as np
import pytest

from propense.experiments.intervals import mean_intervals
from propense.experiments.status import troubles
from propense.store import history
from propense.store.link import Link
from tests.support.processes import eventually
from tests.support.traffic import send_visitors


@pytest.mark.parametrize("mean", [0.02, 0.5])
@pytest.mark.parametrize("clicks", [True, False])
def test_an_arms_interval_holds_at_every_look(mean, clicks):
    random, shape = np.random.default_rng(0), (300, 1000)
    rewards = random.random(shape) < mean if clicks else random.beta(mean, 1 - mean, shape)
    wins = rewards.cumsum(axis=1, dtype=float)[:, 9::10]
    low, high = mean_intervals(np.broadcast_to(np.arange(10.0, 1001, 10), wins.shape), wins)
    # 15 of 300 may miss, give or take three standard deviations.
    assert ((low > mean) | (high < mean)).any(axis=1).sum() <= 15 + 3 * 15**0.5
    # Less than twice as wide as the normal interval for a single look.
    assert (high - low)[:, -1].mean() < 2 * 2 * 1.96 * (mean * (1 - mean) / 1000) ** 0.5


def test_intervals_are_in_units_of_reward(service, name):
    counts = {"a": {"pulls": 10_000, "reward_sum": 200_000}}
    arms = service.put(name, arms=["a", "b"], reward_range=[-50, 50], initial_counts=counts)["arms"]
    assert 18 < arms[0]["low"] < 20 < arms[0]["high"] < 22
    assert (arms[1]["low"], arms[1]["high"]) == (-50, 50)


def test_history_adds_up_to_the_traffic(service, name):
    service.put(name, arms=["a", "b"], initial_counts={"a": {"pulls": 3, "reward_sum": 1}})
    told = send_visitors(service.url, name, {"a": 0.5, "b": 0.5}, 200)
    clicks = sum(decision["clicked"] for decision in told)

    def complete(span):
        reply = service.http.get(f"/experiments/{name}/history", params={"span": span})
        points = reply.json()["points"]
        totals = [sum(point[field] for point in points) for field in ("decisions", "reward_sum")]
        return totals == [200, clicks] and points

    for span in ("minutes", "day", "month"):
        points = eventually(lambda span=span: complete(span))
        for arm in "ab":
            pulls = sum(point["pulls"].get(arm, 0) for point in points)
            assert pulls == sum(decision["arm"] == arm for decision in told)


def test_history_is_bounded(redis_server, start_service, monkeypatch):
    service = start_service("--redis-url", redis_server.url)
    service.put("e")
    monkeypatch.setattr(history, "STEPS", {0.001: 3})

    async def sample_often():
        async with Link(redis_server.url) as link:
            for arm in range(50):
                service.choose("e", arms=[f"{arm:0200}"])
                await history.record_history(link, ["e"])

    asyncio.run(sample_often())
    samples = redis_server.client.lrange(history.history_keys("e")[0], 0, -1)
    assert [len(sample) for sample in samples] == [40 + 20 * history.ARMS_SAMPLED] * 3


def test_rewards_that_come_late_or_stop_are_flagged(service, name):
    def codes():
        return [trouble["code"] for trouble in service.get(name)["trouble"]]

    service.put(name, arms=["a"], reward_window_s=1)
    send_visitors(service.url, name, {"a": 1}, 40)
    assert codes() == []
    unrewarded = [service.choose(name) for _ in range(30)]
    time.sleep(1.1)
    assert codes() == ["rewards_stopped"]
    for decision in unrewarded:
        assert service.reward(decision).status_code == 410
    service.reward(service.choose(name))
    assert codes() == ["rewards_late"]


@pytest.mark.parametrize(
    ("changes", "codes"),
    [
        ({}, []),
        ({"archive_lag_s": 301}, ["archive_behind"]),
        ({"unrewarded_s": 9999, "unrewarded_decisions": 500}, []),
        ({"unrewarded_s": 10, "unrewarded_decisions": 5000}, []),
        ({"unrewarded_s": 301, "unrewarded_decisions": 5000}, ["rewards_stopped"]),
        ({"unrewarded_s": 301, "unrewarded_decisions": 1000, "rewards": 0}, ["rewards_stopped"]),
        ({"recent_late": 5}, []),
    ],
)
def test_a_quiet_spell_is_no_trouble(changes, codes):
    activity = history.Activity(30, 100_000, 1000, 0, 0, 200, 0)._replace(**changes)
    assert [trouble.code for trouble in troubles(activity, 600)] == codes
