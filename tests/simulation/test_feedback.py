import math

import numpy as np
import pytest

from propense.simulation.contenders import Contender
from propense.simulation.feedback import Courier
from propense.simulation.players import CountingPlayer
from propense_policies import CountingPolicy


@pytest.mark.parametrize("stride", [1, 4])
def test_a_pull_counts_at_once_and_its_reward_comes_once_after_the_mean_delay(stride):
    runs, delay, random = 2000, 5, np.random.default_rng(0)
    courier = Courier(delay, (-2, 6), random)
    earned = np.zeros((200, runs))
    earned[:8] = random.uniform(-2, 6, (8, runs))
    sums, waited = np.zeros((3, 200, runs)), []
    for start in range(0, 200, stride):
        rewards = earned[start : start + stride]
        for rows in courier.deliver(start, np.zeros(rewards.shape, int), rewards):
            sums[:, rows.plays, rows.runs] += rows.pulls, rows.rewards, rows.squares
            waited += (start + stride - 1 - rows.plays[rows.pulls == 0]).tolist()
        assert (sums[0, : start + stride] == 1).all()

    scaled = (earned + 2) / 8
    np.testing.assert_allclose(sums[1:], [scaled, scaled**2], atol=1e-12)
    # A reward is seen at the end of the stride in which it comes.
    delays, offsets = np.arange(500)[:, None], np.arange(stride)
    seen_after = delays + (stride - 1 - (offsets + delays) % stride)
    expected = (seen_after * (delay / (1 + delay)) ** delays / (1 + delay)).sum(axis=0).mean()
    error = (math.sqrt(delay * (1 + delay)) + stride / 2) / math.sqrt(len(waited))
    assert np.mean(waited) == pytest.approx(expected, abs=4 * error)


def test_a_late_reward_is_discounted_as_of_its_decision():
    seen = []

    class Watcher(CountingPolicy):
        def probabilities(self, stats):
            seen.append((stats.pulls[0, 0], stats.wins[0, 0]))
            return np.array([[1.0, 0.0]])

    policy, random = Watcher(type="watcher"), np.random.default_rng(0)
    player = CountingPlayer(policy, Contender("", policy, 0, half_life=50), 2, 1, logged=False)
    courier = Courier(10, (0, 1), random)
    for play in range(100):
        arm, reward = np.array([[int(play > 0)]]), np.array([[float(play == 0)]])
        player.learn(slice(play, play + 1), courier.deliver(play, arm, reward))
        player.choose(slice(play + 1, play + 2), random)
    assert seen[0] == pytest.approx((2 ** (-1 / 50), 0))
    assert seen[-1] == pytest.approx((0.25, 0.25))
