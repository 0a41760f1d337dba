"""What must hold for any registered policy. A new one joins by itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from propense_policies import POLICIES, ArmStats, ContextualPolicy, Predictions
from propense_policies.agent import LearningAgent
from propense_policies.arrays import NO_ARM
from propense_policies.state.offered import Offered, OfferedArms
from propense_policies.visits import Feedback, Item, VisitBatch

pytestmark = [
    pytest.mark.parametrize("policy", [kind() for kind in POLICIES.values()], ids=POLICIES),
    pytest.mark.filterwarnings("error"),
]
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

arms = st.lists(st.tuples(st.integers(0, 10**9), st.floats(0, 1)), min_size=1, max_size=12)


def probabilities_of(policy, arms):
    """`arms` holds (pulls, mean) pairs on its last two axes."""
    pulls, means = np.moveaxis(np.array(arms, dtype=float), -1, 0)
    if policy.state_type is Offered:
        items = [Item("a", {"score": mean}) for mean in means.ravel().tolist()]
        places = np.arange(means.size).reshape(means.shape)
        return policy.probabilities(OfferedArms(np.full(means.shape, "a", object), items, places))
    if isinstance(policy, ContextualPolicy):
        return policy.probabilities(Predictions(means, 0.5 / np.sqrt(pulls + 1), 1000))
    return policy.probabilities(ArmStats.of_clicks(pulls, pulls * means))


@seeded
@given(arms=arms)
def test_gives_a_distribution(policy, arms):
    probabilities = probabilities_of(policy, arms)
    assert probabilities.shape == (len(arms),)
    assert probabilities.min() >= 0
    assert probabilities.sum() == pytest.approx(1, abs=1e-12)


@seeded
@given(arms=arms)
def test_the_order_of_the_arms_does_not_matter(policy, arms):
    forward = probabilities_of(policy, arms)
    assert probabilities_of(policy, arms[::-1])[::-1] == pytest.approx(forward, abs=1e-6)


@pytest.mark.parametrize("arm", [(0, 0), (50, 0.3)])
def test_equal_arms_share_equally(policy, arm):
    assert probabilities_of(policy, [arm] * 3) == pytest.approx([1 / 3] * 3, abs=1e-12)


def test_leading_axes_are_independent_problems(policy):
    problems = [[(10, 0.2), (400, 0.5), (0, 0)], [(7, 1), (3, 0), (90, 0.9)]]
    alone = np.array([probabilities_of(policy, arms) for arms in problems])
    assert probabilities_of(policy, problems) == pytest.approx(alone, abs=1e-5)


ITEMS = [Item(arm, {}) for arm in "abc"]


def taught(policy, floor=0.0, half_life_s=None):
    """An agent that has seen a and b 20 times each at time 0, with 12 and 8 clicks."""
    agent = LearningAgent.new(policy, floor, half_life_s)
    item_of, clicks = np.arange(2), np.array([12.0, 8.0])
    sums = np.full(2, 20.0), clicks, clicks
    agent.learn(Feedback([{}], 0 * item_of, ITEMS, item_of, *sums, np.zeros(2)), 0)
    return agent


def test_an_agent_gives_each_visit_of_a_batch_what_it_would_alone(policy):
    agent, candidates = taught(policy, 0.1), np.array([[2, 0, NO_ARM], [0, 1, 2], [2, 0, NO_ARM]])
    together = agent.probabilities(VisitBatch([{}], np.zeros(3, int), ITEMS, candidates))
    for row, found in zip(candidates, together, strict=True):
        [alone] = agent.probabilities(VisitBatch.among([ITEMS[n] for n in row if n >= 0], [{}]))
        assert found == pytest.approx([*alone, 0][:3], abs=1e-6)
        assert alone.min() >= 0.1 / len(alone)


def test_an_agent_draws_by_its_probabilities(policy):
    agent, count = taught(policy), 4000
    visits = VisitBatch([{}], np.zeros(count, int), ITEMS, np.tile([0, 1], (count, 1)))
    drawn = agent.draw(visits, np.random.default_rng(0))
    expected = agent.probabilities(visits)[0, 1]
    assert drawn.mean() == pytest.approx(expected, abs=4 * 0.5 / count**0.5)


def test_an_agent_forgets_down_to_its_prior(policy):
    agent, one = taught(policy, half_life_s=1), np.zeros(1, int)
    agent.learn(Feedback([{}], one, ITEMS, one, *np.zeros((4, 1))), now_s=5000)
    [found] = agent.probabilities(VisitBatch.among(ITEMS, [{}]))
    assert found == pytest.approx([1 / 3] * 3)
