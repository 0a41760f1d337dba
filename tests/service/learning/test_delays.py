"""Rewards that have not come yet, in the service."""

import asyncio
import time
from collections import Counter

import numpy as np
import pytest

from harness.traffic import send_visitors
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest, RewardRequest
from propense.experiments.service import ExperimentService
from propense.store.experiments.reading import read_experiment
from propense.store.redis.link import Link
from propense_policies.state.pending import MAX_COHORTS, Pending
from propense_policies.visits import Feedback, Item
from tests.support.serving import InProcess


def test_a_mailing_goes_to_the_best_arm_before_any_click(service, name):
    counts = {
        arm: {"pulls": 1000, "reward_sum": n} for arm, n in zip("abc", (60, 30, 20), strict=True)
    }
    service.put(name, arms=list("abc"), initial_counts=counts, reward_window_s=86_400)
    sent = Counter(
        one["arm"] for one in send_visitors(service.url, name, dict.fromkeys("abc", 0), 6000)
    )
    assert sent["a"] >= 0.9 * 6000


def test_a_pull_counts_in_full_once_its_window_has_closed(service, name):
    service.put(name, arms=["a", "b"], reward_window_s=1, floor=0)
    for _ in range(9):
        service.choose(name, arms=["a"])
    time.sleep(1)
    assert service.arms(name)["a"]["probability"] == pytest.approx(1 / 11, abs=1e-4)


def test_the_status_shows_the_delays_and_what_the_window_cuts_off(service, name):
    report = service.put(name, arms=["a"], reward_window_s=1.5)
    assert report["delays"] == dict.fromkeys(["median_s", "p90_s", "p99_s", "cut_off"]) | {
        "rewards": 0
    }
    late = service.choose(name)
    for _ in range(3):
        service.reward(service.choose(name))
    time.sleep(1.5)
    assert service.reward(late).status_code == 410
    delays = service.get(name)["delays"]
    assert (delays["rewards"], delays["cut_off"]) == (4, 0.25)
    assert delays["median_s"] < 1.4 < delays["p99_s"]


def test_redis_keeps_cohorts_and_delays_as_the_policies_own_state_does(redis_server):
    items, twin = [Item("a", {})], Pending(30.0)

    async def scenario():
        async with Link(redis_server.url) as link:
            await ExperimentService(link).put("e", ExperimentConfig(arms=["a"], reward_window_s=30))
            decider, waiting = InProcess(link), []

            async def tell_twin(pulls, decided_at_s=None):
                """At the time that Redis noted."""
                now_s = (await read_experiment(link, "e")).arms["a"].as_of_us / 1e6
                row = np.array([[pulls], [1 - pulls], [1 - pulls], [decided_at_s or now_s]], float)
                twin.add(Feedback([{}], np.zeros(1, int), items, np.zeros(1, int), *row), now_s)

            for step in range(150):
                await asyncio.sleep(0.002 * (step % 3))
                waiting.append((await decider.choose(ChooseRequest(experiment="e")))[0])
                await tell_twin(1)
                if step % 4 == 3:
                    await decider.reward(RewardRequest(decision_id=waiting[0].decision_id))
                    await tell_twin(0, waiting.pop(0).timestamp / 1e6)
            return (await read_experiment(link, "e")).counts.pending

    stored = asyncio.run(scenario())
    assert (stored.delays.counts == twin.delays.counts).all()
    assert stored.delays.decisions == twin.delays.decisions == 150
    assert len(stored._times_s) <= MAX_COHORTS
    assert stored._times_s == pytest.approx(twin._times_s, rel=0, abs=1e-4)
    assert (stored._pulls[:, 0] == twin._pulls[:, 1]).all()
