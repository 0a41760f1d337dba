"""What must hold for any registered policy. A new one joins by itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from propense_policies import POLICIES, ArmStats, ContextualPolicy, Predictions

pytestmark = [
    pytest.mark.parametrize("policy", [kind() for kind in POLICIES.values()], ids=POLICIES),
    pytest.mark.filterwarnings("error"),
]
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

arms = st.lists(st.tuples(st.integers(0, 10**9), st.floats(0, 1)), min_size=1, max_size=12)


def odds(policy, arms):
    """`arms` holds (pulls, mean) pairs on its last two axes."""
    pulls, means = np.moveaxis(np.array(arms, dtype=float), -1, 0)
    if isinstance(policy, ContextualPolicy):
        return policy.probabilities(Predictions(means, 0.5 / np.sqrt(pulls + 1), 1000))
    return policy.probabilities(ArmStats.of_clicks(pulls, pulls * means))


@seeded
@given(arms=arms)
def test_gives_a_distribution(policy, arms):
    probabilities = odds(policy, arms)
    assert probabilities.shape == (len(arms),)
    assert probabilities.min() >= 0
    assert probabilities.sum() == pytest.approx(1, abs=1e-12)


@seeded
@given(arms=arms)
def test_the_order_of_the_arms_does_not_matter(policy, arms):
    forward = odds(policy, arms)
    assert odds(policy, arms[::-1])[::-1] == pytest.approx(forward, abs=1e-6)


@pytest.mark.parametrize("arm", [(0, 0), (50, 0.3)])
def test_equal_arms_share_equally(policy, arm):
    assert odds(policy, [arm] * 3) == pytest.approx([1 / 3] * 3, abs=1e-12)


def test_leading_axes_are_independent_problems(policy):
    problems = [[(10, 0.2), (400, 0.5), (0, 0)], [(7, 1), (3, 0), (90, 0.9)]]
    alone = np.array([odds(policy, arms) for arms in problems])
    assert odds(policy, problems) == pytest.approx(alone, abs=1e-5)
