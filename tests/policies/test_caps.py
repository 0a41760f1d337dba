"""A cap on a share holds, and is spent where it earns most."""

import numpy as np
import pytest

from propense_policies import POLICIES
from propense_policies.agent import LearningAgent
from propense_policies.caps import Capped, Pace
from propense_policies.sampler import draw_each
from propense_policies.visits import Feedback, Item, VisitBatch

ARMS = [Item(arm, {}) for arm in ("bad", "full", "half")]
SHARE, FLOOR = 0.1, 0.05
RATES, THRIFT = np.array([0.05, 0.3, 0.4]), 0.5


def play(policy, at_once, rounds=6000):
    """Everyone likes the discount best, but only the thrifty fifth by much."""
    random, pace = np.random.default_rng(0), Pace(SHARE)
    agent = Capped(LearningAgent.new(POLICIES[policy](), FLOOR), FLOOR, {"half": pace})
    chances, kinds = [], random.integers(5, size=rounds)
    for some in kinds.reshape(-1, 200):
        contexts = [{"kind": f"k{kind}"} for kind in some]
        for start in range(0, len(some), at_once):
            found = agent.probabilities(VisitBatch.among(ARMS, contexts[start : start + at_once]))
            for row in found:
                chances.append(row)
                pace.note_draw(row[2])
        arms, each = draw_each(np.array(chances[-len(some) :]), random), np.arange(len(some))
        rates = RATES[arms] + THRIFT * (arms == 2) * (some == 0)
        rewards = 1.0 * (random.random(len(some)) < rates)
        agent.learn(Feedback(contexts, each, ARMS, arms, np.ones(len(some)), rewards, rewards), 0)
    return np.array(chances), kinds


@pytest.mark.parametrize(
    ("policy", "at_once"), [("thompson", 50), ("ucb", 1), ("linucb", 1), ("auto", 4), ("auto", 200)]
)
def test_a_share_holds_and_goes_to_those_whom_it_helps(policy, at_once):
    chances, kinds = play(policy, at_once)
    assert np.allclose(chances.sum(axis=1), 1)
    assert chances.min() >= FLOOR / 3 - 1e-12
    assert (chances[:, 2].cumsum() <= SHARE * np.arange(1, len(kinds) + 1) + 20).all()
    late, kinds = chances[3000:], kinds[3000:]
    assert late[:, 2].mean() == pytest.approx(SHARE, abs=0.01)
    assert late[:, 1].mean() > 0.8  # What is thinned away goes to the next best.
    if policy in ("linucb", "auto"):
        assert late[kinds == 0, 2].sum() > 0.6 * late[:, 2].sum()  # At random, it would be 0.2.
        earned = (late @ RATES + THRIFT * late[:, 2] * (kinds == 0)).mean()
        at_random = late.mean(axis=0) @ RATES + THRIFT * late[:, 2].mean() * (kinds == 0).mean()
        assert earned > at_random + 0.02  # The floor leaves 0.033 to be gained.
