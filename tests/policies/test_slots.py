"""Filling slots: the probabilities are those of the rankings, and visibility is learned."""

from itertools import permutations

import numpy as np
import pytest

from propense_policies import POLICIES
from propense_policies.agent import LearningAgent
from propense_policies.slots import Page, UnfillableError
from propense_policies.state.counts import ArmCounts
from propense_policies.visits import Feedback, Item, VisitBatch
from tests.support.policies import LEARNING

pytestmark = pytest.mark.filterwarnings("error")


def test_any_exclusions_give_true_probabilities_or_no_page_exists():
    random, kinds = np.random.default_rng(0), set()
    for _ in range(600):
        slots, arms = random.integers(1, [5, 7]).tolist()
        eligible = random.random((slots, arms)) < random.choice([0.4, 0.7, 1.0])
        possible = np.zeros_like(eligible)
        for ranking in permutations(range(arms), slots):
            possible[range(slots), ranking] |= eligible[range(slots), ranking].all()
        kinds.add((possible.any(), (possible == eligible).all()))
        if not possible.any():
            with pytest.raises(UnfillableError):
                Page(eligible, random)
            continue
        greedy = np.broadcast_to(random.random(arms), (slots, 4, arms))
        found = Page(eligible, random).rankings(greedy, floor=0.1)
        assert all(len(set(ranking)) == slots for ranking in found.arms.tolist())
        counted = [np.bincount(column, found.weights, arms) for column in found.arms.T]
        assert np.allclose(found.probabilities, counted, atol=1e-12)
        assert np.array_equal(found.probabilities > 0, possible)
        least = 0.1 / possible.sum(axis=1, keepdims=True)
        assert (found.probabilities >= least)[possible].all()
    assert {(True, True), (True, False), (False, False)} <= kinds


def test_the_floor_takes_no_more_than_it_needs():
    random = np.random.default_rng(0)
    eligible = np.ones((3, 100), bool)
    eligible[2, 4:] = False
    found = Page(eligible, random).rankings(np.tile(np.arange(100.0), (3, 8, 1)), floor=0.05)
    assert found.probabilities[[0, 1, 2], [99, 98, 3]].min() > 0.94


def feedback(items, arms, pulls, rewards, slots=None):
    return Feedback([{}], np.zeros_like(arms), items, arms, pulls, rewards, rewards, slots=slots)


@pytest.mark.parametrize("kind", LEARNING)
def test_each_policy_ranks_the_arms_that_it_knows(kind):
    items, rates = [Item(arm, {}) for arm in "abcd"], np.array([0.3, 0.9, 0.1, 0.6])
    agent, random = LearningAgent.new(POLICIES[kind](), 0.0), np.random.default_rng(0)
    arms = np.tile(np.arange(4), 500)
    agent.learn(feedback(items, arms, np.ones(2000), 1.0 * (random.random(2000) < rates[arms])), 0)
    priorities = agent.priorities(VisitBatch.among(items, [{}] * 3), 200, random)
    found = Page(np.ones((3, 4), bool), random).rankings(priorities, 0.0).probabilities
    assert found[[0, 1, 2], [1, 3, 0]].min() > 0.8


@pytest.mark.parametrize(("unit", "default"), [(1, 0), (250, 0), (-1, 1)])
def test_visibility_is_told_from_worth_though_good_arms_stay_on_top(unit, default):
    worth, seen = np.array([0.4, 0.2, 0.1]), np.array([1, 0.5, 0.25])
    pulls = 1e5 * np.where(np.eye(3), 1.0, 0.02)
    hits = (pulls * np.outer(worth, seen)).ravel()
    items, pulls = [Item(arm, {}) for arm in "abc"], pulls.ravel()
    rewards = default * pulls + unit * hits
    squares = default**2 * (pulls - hits) + (default + unit) ** 2 * hits
    slots, arms = np.array([*"xyz"] * 3, object), np.arange(3).repeat(3)
    counts = ArmCounts(reward_range=(0, abs(unit)), default_reward=default)
    counts.learn(Feedback([{}], 0 * arms, items, arms, pulls, rewards, squares, slots=slots))
    assert counts.visibilities() == pytest.approx(seen, rel=0.01)
    means = counts.estimates(VisitBatch.among(items, [{}])).means[0]
    assert np.abs(means - default) == pytest.approx(worth, rel=0.01)
