"""Pulls whose rewards may still come."""

import numpy as np
import pytest

from propense.simulation.engine import simulate
from propense.simulation.environments import Arms
from propense_policies import POLICIES
from propense_policies.agent import LearningAgent
from propense_policies.state.delays import Delays
from propense_policies.state.pending import Pending
from propense_policies.visits import Feedback, Item, VisitBatch

pytestmark = pytest.mark.filterwarnings("error")
ITEMS = [Item(arm, {}) for arm in "ab"]
DELAYS = {
    "exponential": lambda random, count: random.exponential(300, count),
    "always the same": lambda random, count: np.full(count, 300.0),
    "clicks and purchases": lambda random, count: random.exponential(
        random.choice([3, 900], count)
    ),
}


def play(agent, times_s, arms, delays_s, until_s, step_s=20):
    """Tells an agent of pulls and of their rewards, which come after these delays or never."""
    for now_s in range(step_s, until_s + 1, step_s):
        pulled, came = (
            np.flatnonzero((now_s - step_s <= t) & (t < now_s))
            for t in (times_s, times_s + delays_s)
        )
        rows, pulls = np.r_[pulled, came], np.r_[np.ones(len(pulled)), np.zeros(len(came))]
        sums = pulls, 1 - pulls, 1 - pulls
        agent.learn(Feedback([{}], 0 * rows, ITEMS, arms[rows], *sums, times_s[rows], rows), now_s)


def waiting_agent(policy, window_s=10_000):
    agent = LearningAgent.new(POLICIES[policy](), 0)
    agent.state.pending = Pending(window_s)
    return agent


@pytest.mark.parametrize("kind", DELAYS)
def test_a_pull_counts_as_the_share_of_rewards_that_have_come_by_its_age(kind):
    random, agent = np.random.default_rng(0), waiting_agent("thompson", 6000)
    times_s = np.arange(0, 8000, 0.25)
    delays_s = np.where(
        random.random(len(times_s)) < 0.5, DELAYS[kind](random, len(times_s)), np.inf
    )
    play(agent, times_s, np.zeros(len(times_s), int), delays_s, 8000)
    # By Little's law. The bins of delays, and the steps of 20 s, allow an error of about a tenth.
    pending = 4 * delays_s[delays_s < 6000].mean()
    assert agent.state.pending.of(ITEMS) == pytest.approx([pending, 0], rel=0.15)


@pytest.mark.parametrize("policy", ["thompson", "gaussian_thompson", "ucb", "linucb", "auto"])
def test_a_burst_of_traffic_does_not_spoil_the_best_arm(policy):
    random = np.random.default_rng(0)
    times_s = np.r_[np.arange(0, 4000, 0.5), np.full(12_000, 3990.0)]
    arms = np.r_[np.arange(8000) % 2, np.zeros(12_000, int)]
    is_rewarded = random.random(len(arms)) < np.array([0.4, 0.2])[arms]
    delays_s = np.where(is_rewarded, random.exponential(400, len(arms)), np.inf)

    def chance_of_a(agent):
        play(agent, times_s, arms, delays_s, 4000, step_s=10)
        return agent.probabilities(VisitBatch.among(ITEMS, [{}]))[0, 0]

    assert chance_of_a(waiting_agent(policy)) > 0.95
    assert chance_of_a(LearningAgent.new(POLICIES[policy](), 0)) < 0.2


def test_until_delays_have_been_seen_a_young_decision_counts_for_little():
    ages_s = np.array([10.0, 86_400])
    young, closed = Delays(decisions=6000).arrivals(86_400, ages_s[:1], np.array([6000])).by(ages_s)
    assert (young < 0.001, closed) == (True, pytest.approx(1))


def test_one_early_click_does_not_make_a_known_rate_look_complete():
    delays = Delays(decisions=6000)
    delays.counts[20] = 1  # at a second
    ages_s = np.array([10.0])
    assert delays.arrivals(86_400, ages_s, np.array([6000]), known_rate=0.04).by(ages_s) < 0.05


def test_a_reward_past_the_window_of_a_simulation_is_lost():
    def regret(**options):
        [result] = simulate(
            Arms([0.9, 0.1], 400), ["thompson"], runs=20, delay=20, **options
        ).policies
        return result.regret.mean

    assert regret() < regret(window=1) / 2
