"""`thompson` when rates shift, and when they do not."""

import numpy as np
import pytest

from propense_policies import POLICIES
from propense_policies.agent import LearningAgent
from propense_policies.state.counts import ArmCounts
from propense_policies.visits import Feedback, Item, VisitBatch

pytestmark = pytest.mark.filterwarnings("error")
ROUND, RUNS = 50, 20


def play(rates_at, count, floor=0.05, half_life_s=None, policy="thompson"):
    """Each round's probabilities, by run and arm, and the state. An arm at NaN is not offered."""
    random, agent = (
        np.random.default_rng(0),
        LearningAgent.new(POLICIES[policy](), floor, half_life_s),
    )
    agent.state.runs, history = RUNS, []
    for start in range(0, count, ROUND):
        rates = np.array([rate for rate in rates_at(start) if rate == rate])
        items = [Item(f"{arm} {run}", {}) for arm in range(len(rates)) for run in range(RUNS)]
        each = np.arange(len(items))
        visits = VisitBatch([{}], np.zeros(RUNS, int), items, each.reshape(-1, RUNS).T)
        history.append(chances := agent.probabilities(visits))
        pulls = random.multinomial(ROUND, chances / chances.sum(axis=1, keepdims=True)).T
        wins = 1.0 * random.binomial(pulls, rates[:, None]).ravel()
        sums = 1.0 * pulls.ravel(), wins, wins
        agent.learn(Feedback([{}], 0 * each, items, each, *sums, 0.0 * each + start), start)
    return history, agent.state


def falls(number):
    return [0.2, 0.2, np.nan] if number < 20_000 else [0.05, 0.05, 0.07]


def test_after_every_rate_falls_a_new_arm_that_is_better_leads():
    assert np.median(play(falls, 26_000)[0][-1][:, 2]) > 0.7


def test_a_half_life_that_is_set_rules():
    assert np.median(play(falls, 26_000, half_life_s=1e9)[0][-1][:, 2]) < 0.1


@pytest.mark.parametrize("floor", [0, 0.05])
def test_the_second_best_takes_over_when_the_best_breaks(floor):
    history, _ = play(lambda n: [0.3 if n < 10_000 else 0.1, 0.2, 0.05], 13_000, floor)
    assert np.mean(history[-1][:, 1]) > 0.85


def test_an_arm_that_gets_better_is_noticed_through_the_floor():
    history, _ = play(lambda n: [0.2, 0.05 if n < 20_000 else 0.4], 28_000)
    assert np.mean(history[-1][:, 1]) > 0.85


def test_steady_rates_show_no_shift():
    assert play(lambda n: [0.02, 0.3, 0.31, 0.5], 30_000)[1].shifts.mark is None


def test_a_daily_cycle_that_moves_all_the_arms_alike_costs_next_to_nothing(monkeypatch):
    rates = np.array([0.06, 0.07, 0.08, 0.1])

    def earned():
        history, state = play(lambda n: rates * (1 + 0.5 * np.sin(n / 2000)), 50_000)
        return (np.array(history[200:]) @ rates).mean(), state

    following, state = earned()
    monkeypatch.setattr(ArmCounts, "watch_for_shifts", lambda self: False)
    assert state.shifts.mark.any(axis=(0, 1)).all()
    assert following > 0.98 * earned()[0]


def test_a_spell_without_rewards_undoes_nothing():
    history, _ = play(lambda n: np.array([0.2, 0.3]) * (not 10_000 <= n < 13_000), 14_500)
    assert np.mean(history[-1][:, 1]) > 0.85
