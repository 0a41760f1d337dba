"""What must hold for any registered policy. A new one joins by itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from propense_policies import POLICIES, ArmStats

pytestmark = [
    pytest.mark.parametrize("policy", [kind() for kind in POLICIES.values()], ids=POLICIES),
    pytest.mark.filterwarnings("error"),
]
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

arms = st.lists(st.tuples(st.integers(0, 10**9), st.floats(0, 1)), min_size=1, max_size=12)


def stats_of(arms):
    pulls, means = np.array(arms, dtype=float).T
    return ArmStats(pulls, pulls * means)


@seeded
@given(arms=arms)
def test_gives_a_distribution(policy, arms):
    probabilities = policy.probabilities(stats_of(arms))
    assert probabilities.shape == (len(arms),)
    assert probabilities.min() >= 0
    assert probabilities.sum() == pytest.approx(1, abs=1e-12)


@seeded
@given(arms=arms)
def test_the_order_of_the_arms_does_not_matter(policy, arms):
    forward = policy.probabilities(stats_of(arms))
    assert policy.probabilities(stats_of(arms[::-1]))[::-1] == pytest.approx(forward, abs=1e-6)


@pytest.mark.parametrize("arm", [(0, 0), (50, 0.3)])
def test_equal_arms_share_equally(policy, arm):
    assert policy.probabilities(stats_of([arm] * 3)) == pytest.approx([1 / 3] * 3, abs=1e-12)


def test_leading_axes_are_independent_problems(policy):
    problems = [[(10, 0.2), (400, 0.5), (0, 0)], [(7, 1), (3, 0), (90, 0.9)]]
    together = ArmStats(
        np.array([stats_of(arms).pulls for arms in problems]),
        np.array([stats_of(arms).wins for arms in problems]),
    )
    alone = np.array([policy.probabilities(stats_of(arms)) for arms in problems])
    assert policy.probabilities(together) == pytest.approx(alone, abs=1e-5)
