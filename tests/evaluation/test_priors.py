"""What was known of a unit before its draw narrows a verdict, and biases nothing."""

import numpy as np
import pytest

from harness.spenders import KINDS, Spenders

RUNS, LOOKS = 40, np.array([2000, 4000, 8000])


@pytest.mark.parametrize("kind", KINDS)
def test_a_correlation_of_0_7_halves_the_variance(kind):
    def ends(uses_prior):
        each = [Spenders(kind, LOOKS[-1], 0.05, seed, uses_prior) for seed in range(RUNS)]
        return np.array([list(one.gains(LOOKS)) for one in each]) - each[0].truth

    plain, adjusted = ends(False), ends(True)
    ratio = (np.diff(adjusted[:, -1]).mean() / np.diff(plain[:, -1]).mean()) ** 2
    assert ratio == pytest.approx(1 - 0.7**2, abs=0.05)
    assert ((adjusted[..., 0] > 0) | (adjusted[..., 1] < 0)).any(
        axis=1
    ).sum() <= 5  # 5% of 40, +2 sd
    errors = adjusted[:, -1].mean(axis=1)
    assert abs(errors.mean()) < 4 * errors.std() / RUNS**0.5
