"""Corrects a model of drifting rewards by its latest errors, while its next fit is being made."""

import numpy as np

from propense_policies.arrays import Bounds, sums_by
from propense_policies.reward_models.base import Predictions, RewardModel
from propense_policies.reward_models.data import FittingData
from propense_policies.visits import VisitBatch, ids_of

MOST_EXAMPLES = 600
_HALF_LIFE = 200  # examples
_LEAST_PRIOR = 10  # examples that had no error
_MOST_TELLING = 30  # examples, past which they lessen no doubt, as that is then about the context

# By arm: what to add to a predicted reward, and to the precision of that prediction.
Corrections = dict[str, tuple[float, float]]


def corrections(model: RewardModel, rewards: Bounds, unseen: FittingData) -> Corrections:
    """What follows from some examples that the model has not learned from.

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
    counts = sums_by(arm_of, weights)
    shifts = sums_by(arm_of, weights * errors) / (counts + prior)
    precisions = np.minimum(counts, _MOST_TELLING) / (noise + 1e-12)
    return dict(zip(arms, zip(shifts.tolist(), precisions.tolist(), strict=True), strict=True))


def corrected(model: RewardModel, visits: VisitBatch, by: Corrections) -> Predictions:
    found = model.predict_rewards(visits)
    of_items = np.array([by.get(arm, (0.0, 0.0)) for arm in ids_of(visits.items)])
    shifts, precisions = of_items.T[:, visits.candidates]
    deviation = found.deviation / np.sqrt(1 + precisions * found.deviation**2)
    return Predictions(found.mean + shifts, deviation, 0.0)
