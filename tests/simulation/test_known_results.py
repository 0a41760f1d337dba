"""Seeded simulations against theory, within four standard errors."""

import math

import numpy as np
import pytest

from propense.simulation.engine import simulate
from propense.simulation.environments import Arms
from propense.studies import ten_arms
from propense_policies import POLICIES, ArmStats, CountingPolicy
from tests.support.policies import LEARNING

# Total reward and its spread over 2,000 runs of an independent simulation of the study.
REFERENCE = {
    "epsilon_greedy:epsilon=0.3": (5104, 67),
    "softmax:temperature=0.1": (5244, 114),
    "ucb:c=2": (5568, 61),
    "thompson": (5911, 54),
}
COUNTING = [name for name, policy in POLICIES.items() if issubclass(policy, CountingPolicy)]


def run(environment, spec, **options):
    return simulate(environment, [spec], **options).policies[0]


@pytest.mark.parametrize("spec", REFERENCE)
@pytest.mark.slow
def test_the_study_agrees_with_an_independent_simulation(spec):
    (total, spread), runs = REFERENCE[spec], 40
    result = run(Arms(ten_arms.MEANS, ten_arms.HORIZON), spec, runs=runs)
    error = spread * math.sqrt(1 / runs + 1 / 2000)
    assert result.total_reward.mean == pytest.approx(total, abs=4 * error)


@pytest.mark.parametrize("name", COUNTING)
def test_a_quick_draw_has_the_odds_of_the_probabilities(name):
    policy, draws = POLICIES[name](), 100_000
    pulls, wins = np.array([0.0, 3, 40, 400]), np.array([0.0, 1, 19, 200])
    many = ArmStats.of_clicks(np.tile(pulls, (draws, 1)), np.tile(wins, (draws, 1)))
    arms = policy.quick_draw(many, np.random.default_rng(0))
    if arms is not None:
        probabilities = policy.probabilities(ArmStats.of_clicks(pulls, wins))
        errors = np.sqrt(probabilities * (1 - probabilities) / draws)
        assert (abs(np.bincount(arms, minlength=4) / draws - probabilities) <= 4 * errors).all()


def test_uniform_has_binomial_rewards_and_tied_arms_are_all_best():
    result = run(Arms([0.2, 0.5, 0.5], 200), "uniform", runs=3000)  # more than one batch
    deviation = math.sqrt(200 * 0.4 * 0.6)
    error = deviation / math.sqrt(3000)
    assert result.total_reward.mean == pytest.approx(80, abs=4 * error)
    assert result.total_reward.deviation == pytest.approx(deviation, abs=4 * error / math.sqrt(2))
    assert result.best_arm_rate.mean == pytest.approx(2 / 3, abs=4 * math.sqrt(2 / 9 / 60_000))
    assert result.reward_curve.margin[-1] == pytest.approx(1.96 * error, rel=0.06)


def test_gaussian_arms_have_their_mean_and_noise():
    result = run(Arms([-30, 50], 100, noise=7), "always:0", runs=800)
    assert result.regret.mean == pytest.approx(8000)
    assert result.total_reward.mean == pytest.approx(-3000, abs=4 * 70 / math.sqrt(800))
    assert result.total_reward.deviation == pytest.approx(70, abs=4 * 70 / math.sqrt(1600))


@pytest.mark.parametrize(("change_over", "regret"), [(0, 50), (40, 40), (100, 25)])
def test_means_change_around_the_middle(change_over, regret):
    arms = Arms([1, 0], 100, means_after=[0, 1], change_over=change_over)
    result = run(arms, "always:0", runs=1)
    assert result.regret.mean == pytest.approx(regret)
    assert result.best_arm_curve.mean.tolist() == [1] * 50 + [0] * 50


def test_the_floor_costs_its_share_of_uniform_play_and_a_spec_overrides_it():
    specs = ["always:1", "ucb:floor=0"]
    floored, free = simulate(Arms([0, 1], 100), specs, runs=400, floor=0.2).policies
    assert floored.regret.mean == pytest.approx(10, abs=4 * math.sqrt(100 * 0.1 * 0.9 / 400))
    assert free.floor == 0


@pytest.mark.parametrize(("name", "runs"), [("thompson", 50), ("linucb", 1)])
def test_a_half_life_follows_a_change_sooner(name, runs):
    arms = Arms([0.9, 0.0], 600, means_after=[0.6, 1.0])
    plain, forgetful = simulate(arms, [name, f"{name}:half_life_s=30"], runs=runs).policies
    assert forgetful.regret.mean < 0.7 * plain.regret.mean


def test_a_result_depends_on_the_seed_and_not_on_the_other_policies():
    arms = Arms([0.3, 0.5], 100)
    alone = run(arms, "thompson", seed=1, delay=3).to_dict()
    assert simulate(arms, ["ucb", "thompson"], seed=1, delay=3).policies[1].to_dict() == alone
    assert run(arms, "thompson", seed=2, delay=3).to_dict() != alone


@pytest.mark.parametrize("name", LEARNING)
@pytest.mark.parametrize("noise", [None, 0.2])
def test_every_policy_learns_from_late_rewards_while_it_forgets(name, noise):
    arms = Arms([0.9, 0.1], 150, noise=noise, means_after=[1.0, 0.0], change_over=50)
    result = run(arms, f"{name}:half_life_s=200", runs=2, delay=2, floor=0.1)
    uniform_regret = 150 * 0.9 / 2
    assert result.regret.mean < uniform_regret - 4 * 0.9 * math.sqrt(150 / 4 / 2)
