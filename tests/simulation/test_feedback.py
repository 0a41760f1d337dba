import math

import numpy as np
import pytest

from propense.simulation.delays import DelayedRewards
from propense_policies.state.counts import ArmCounts
from propense_policies.state.forgetting import Forgetting
from propense_policies.visits import Item, VisitBatch


@pytest.mark.parametrize("stride", [1, 4])
def test_a_pull_counts_at_once_and_its_reward_comes_once_after_the_mean_delay(stride):
    runs, delay, random = 2000, 5, np.random.default_rng(0)
    delayed = DelayedRewards(
        [{}], [Item(str(run), {}) for run in range(runs)], delay, (-2, 6), random
    )
    earned = np.zeros((200, runs))
    earned[:8] = random.uniform(-2, 6, (8, runs))
    sums, waited = np.zeros((3, 200, runs)), []
    for start in range(0, 200, stride):
        rewards = earned[start : start + stride]
        item_of = np.broadcast_to(np.arange(runs), rewards.shape)
        rows = delayed.feedback(start, 0 * item_of, item_of, rewards)
        plays = rows.decided_at_s.astype(int)
        for total, added in zip(sums, (rows.pulls, rows.rewards, rows.squares), strict=True):
            np.add.at(total, (plays, rows.item_of), added)
        waited += (start + stride - 1 - plays[rows.pulls == 0]).tolist()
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
    visit = VisitBatch.among([Item("a", {}), Item("b", {})], [{}])
    counts, seen = ArmCounts(forgetting=Forgetting(50)), []
    delayed = DelayedRewards(visit.contexts, visit.items, 10, (0, 1), np.random.default_rng(0))
    for play in range(100):
        arm, reward = np.array([[int(play > 0)]]), np.array([[float(play == 0)]])
        counts.learn(delayed.feedback(play, 0 * arm, arm, reward), play + 1)
        stats = counts.estimates(visit)
        seen.append((stats.pulls[0, 0], stats.wins[0, 0]))
    assert seen[0] == pytest.approx((2 ** (-1 / 50), 0))
    assert seen[-1] == pytest.approx((0.25, 0.25))
