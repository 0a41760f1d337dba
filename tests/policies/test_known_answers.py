import math

import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from propense_policies import ArmStats, Predictions
from propense_policies.rules.epsilon_greedy import EpsilonGreedy
from propense_policies.rules.gaussian_thompson import GaussianThompson
from propense_policies.rules.lints import LinTs
from propense_policies.rules.linucb import LinUcb
from propense_policies.rules.softmax import Softmax
from propense_policies.rules.squarecb import SquareCb
from propense_policies.rules.thompson import Thompson
from propense_policies.rules.ucb import Ucb
from propense_policies.sampler import with_floor

pytestmark = pytest.mark.filterwarnings("error")


def played(*arms):
    """Each arm as (wins, pulls)."""
    wins, pulls = np.array(arms, dtype=float).T
    return ArmStats.of_clicks(pulls, wins)


@pytest.mark.parametrize("temperature", [1e-6, 5e-324])
def test_cold_softmax_is_greedy(temperature):
    policy = Softmax(temperature=temperature, anneal=True)
    assert policy.probabilities(played((9, 9), (0, 9), (0, 9))).tolist() == [1, 0, 0]


@pytest.mark.parametrize("temperature", [0, -1, math.nan, math.inf])
def test_softmax_refuses_a_meaningless_temperature(temperature):
    with pytest.raises(ValidationError, match="temperature"):
        Softmax(temperature=temperature)


def test_softmax_odds():
    first, second = Softmax(temperature=0.1).probabilities(played((3, 10), (1, 10)))
    assert first / second == pytest.approx(math.exp(2))


def test_epsilon_greedy_goes_by_the_mean_and_explores_over_all_arms():
    assert EpsilonGreedy().probabilities(played((60, 100), (1, 2))) == pytest.approx([0.95, 0.05])


def test_annealing_divides_by_the_log_of_the_pulls():
    arms, divisor = played((500, 600), (100, 400)), math.log(math.e + 1000)
    explored = EpsilonGreedy(epsilon=1, anneal=True).probabilities(arms)[1]
    assert explored == pytest.approx(1 / divisor / 2)
    cooled = Softmax(temperature=1 / divisor).probabilities(arms)
    assert Softmax(temperature=1, anneal=True).probabilities(arms) == pytest.approx(cooled)


def test_ucb1_indices():
    arms = played((1, 10), (800, 1000))
    assert Ucb(c=2).indices(arms) == pytest.approx([1.276, 0.918], abs=5e-4)
    assert Ucb(c=2).probabilities(arms).tolist() == [1, 0]


def test_ucb_shares_among_unplayed_arms_first():
    assert Ucb().probabilities(played((0, 0), (1, 1), (0, 0))).tolist() == [0.5, 0, 0.5]


def test_thompson_after_one_win():
    assert Thompson().probabilities(played((1, 1), (0, 0))) == pytest.approx([2 / 3, 1 / 3], 1e-5)


def test_thompson_posterior():
    assert Thompson().posterior(played((8, 10))) == (9, 3)
    assert Thompson(alpha=2, beta=5, sharpness=2).posterior(played((8, 10))) == (18, 9)


def test_a_hopeless_arm_keeps_its_floor():
    probabilities = Thompson().probabilities(played((5000, 10000), (100, 10000)))
    assert with_floor(probabilities, 0.02) == pytest.approx([0.99, 0.01], abs=1e-15)


def test_thompson_with_a_thousand_arms():
    # Beta(2, 1) is the larger of two uniforms, so it wins 2 times in 1,001.
    probabilities = Thompson().probabilities(played((1, 1), *[(0, 0)] * 999))
    assert probabilities * 1001 == pytest.approx([2] + [1] * 999, abs=1e-4)


@pytest.mark.parametrize("prior", [(1, 1), (0.5, 0.5), (0.1, 10)])
@pytest.mark.parametrize(
    "arms",
    [
        [(500_000, 10**7), (0, 0)],
        [(500_000, 10**7), (500_900, 10**7), (3, 70)],
        [(0, 3), (1, 40), (30, 900), (0, 10**6)],
        [(99, 100), (5, 5), (9_990, 10**4)],
    ],
)
def test_thompson_agrees_with_an_independent_integral(arms, prior):
    policy = Thompson(alpha=prior[0], beta=prior[1])
    a, b = policy.posterior(played(*arms))
    # The integrand rises from 0 to 1 over the arm's quantiles, so n midpoints err by under 1/2n.
    quantiles = (np.arange(10_000) + 0.5) / 10_000

    def chance(arm):
        rivals = np.arange(len(arms)) != arm
        x = stats.beta.ppf(quantiles, a[arm], b[arm])
        return stats.beta.cdf(x[:, None], a[rivals], b[rivals]).prod(axis=1).mean()

    expected = [chance(arm) for arm in range(len(arms))]
    assert policy.probabilities(played(*arms)) == pytest.approx(expected, abs=6e-5)


def test_rewards_are_scaled_from_their_range():
    scaled = ArmStats.from_sums(
        np.array([4.0, 2.0]), np.array([0.0, 500.0]), np.zeros(2), (-10, 30)
    )
    assert scaled.means.tolist() == [0.25, 1]


def predicted(means, deviations=0.1):
    return Predictions(np.array(means), np.broadcast_to(deviations, len(means)), total_pulls=1)


def test_squarecb():
    assert SquareCb(gamma=10).probabilities(predicted([0.3, 0.2])) == pytest.approx([2 / 3, 1 / 3])
    assert SquareCb(gamma=0).probabilities(predicted([9, -4, 0])) == pytest.approx([1 / 3] * 3)


def test_linucb_adds_its_bonus():
    assert LinUcb(alpha=1).probabilities(predicted([0.5, 0.4], [0.01, 0.2])).tolist() == [0, 1]


@pytest.mark.parametrize("deviations", [(0.1, 0.1), (1e-5, 0.3)])
def test_linear_thompson_with_two_arms(deviations):
    probabilities = LinTs(scale=1).probabilities(predicted([0.5, 0.4], deviations))
    assert probabilities[0] == pytest.approx(
        stats.norm.cdf(0.1 / math.hypot(*deviations)), abs=1e-5
    )


def test_gaussian_thompson_does_not_depend_on_the_stated_range():
    pulls, revenue, squares = np.array([[900.0, 1000], [450, 600], [22_500, 30_000]])
    tight, loose = (
        GaussianThompson().probabilities(ArmStats.from_sums(pulls, revenue, squares, bounds))
        for bounds in [(0, 50), (-1e6, 1e6)]
    )
    assert tight == pytest.approx(loose, abs=1e-6)
    assert tight[1] == pytest.approx(stats.norm.cdf(0.1 / math.sqrt(24.75 / 900 + 0.03)), abs=0.01)
