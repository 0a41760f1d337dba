"""Corrects a model of drifting rewards by its latest errors, while its next fit is being made."""

import numpy as np

from propense_policies.arrays import Bounds, sums_by
from propense_policies.reward_models.base import RewardModel
from propense_policies.reward_models.data import FittingData

MOST_EXAMPLES = 600
_HALF_LIFE = 200  # examples
_LEAST_PRIOR = 10  # examples that had no error


def corrections(model: RewardModel, rewards: Bounds, unseen: FittingData) -> dict[str, float]:
    """What to add to each arm's predictions, given examples that the model has not learned from.

    `rewards` are what its 0 and 1 stand for. The less drift it has found, the less they move it.
    """
    (low, high), (least, most) = unseen.reward_range, rewards
    earned = (low + (high - low) * unseen.rewards / unseen.pulls - least) / (most - least)
    means = model.means(unseen.visits)[:, 0]
    errors, ages = earned.clip(0, 1) - means, np.arange(len(means))[::-1]
    weights = unseen.weights * unseen.pulls * 0.5 ** (ages / _HALF_LIFE)
    arms, arm_of = np.unique(np.array(unseen.arms.ids, object), return_inverse=True)
    slope, noise = (np.average(one, weights=weights) for one in (means * (1 - means), errors**2))
    prior = _LEAST_PRIOR + noise / (model.drift * slope**2 + 1e-12)
    shifts = sums_by(arm_of, weights * errors) / (sums_by(arm_of, weights) + prior)
    return dict(zip(arms.tolist(), shifts.tolist(), strict=True))
