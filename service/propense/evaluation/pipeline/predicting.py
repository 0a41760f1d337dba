"""The model of the reward that narrows the intervals, and that `dm` and `dr` go by."""

import sys
from dataclasses import dataclass

import numpy as np

from propense.evaluation.pipeline.blended import BlendedReward
from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.feedback import join_feedback
from propense.evaluation.sums.additive import zeros
from propense_policies.arrays import Floats
from propense_policies.state.base import ContextualState
from propense_policies.state.summed import Summed
from propense_policies.visits import Feedback, ids_of

# Learning costs more than all the scoring, and late rows add little. So after about a million rows
# only some periods are learned, and once each weight has rows enough, only their first rows.
_PERIODS_LEARNED_IN_FULL = 92
_PERIODS_FOR_EACH_LEARNED = 4
_ENOUGH_ROWS_PER_WEIGHT = 1_000
_FIRST_ROWS = 8_192
# A refit solves a regression for each arm. With more than a few, it waits for so many new rows for
# each further arm, or else until the rows have grown by a third.
_FEW_ARMS, _MOST_ARMS = 64, 1024
_NEW_ROWS_PER_ARM = 8


class ModelledReward:
    """Predicts each eligible arm's reward, by a model of the periods that have ended."""

    def __init__(self, state: ContextualState | None = None) -> None:
        self._state = state or Summed()
        self._blend = BlendedReward()
        self._arms: set[str] = set()  # that were played, up to _MOST_ARMS or a few more
        self._observed: list[Feedback] = []
        self._periods = self._rows_learned = 0
        # Since the last refit: the rows of the periods to learn, and how many of them to keep.
        self._new_rows, self._most_kept = 0, sys.maxsize

    def predict(self, block: Block) -> Floats:
        """Each arm's predicted reward. It also keeps the block's outcomes for the next refit."""
        is_early = self._periods < _PERIODS_LEARNED_IN_FULL
        if is_early or self._periods % _PERIODS_FOR_EACH_LEARNED == 0:
            if (room := self._most_kept - self._new_rows) > 0:
                kept = block.take(slice(room))
                self._observed.append(kept.feedback_of(kept.reward))
            self._new_rows += len(block)
        return self._blend.predict(block, self._state.means(block.visits).clip(0, 1))

    def refit(self) -> None:
        self._periods += 1
        due = min(
            _NEW_ROWS_PER_ARM * (min(len(self._arms), _MOST_ARMS) - _FEW_ARMS),
            self._rows_learned // 3,
        )
        if not self._observed or self._new_rows < due:
            return
        feedback = join_feedback(self._observed)
        self._state.learn(feedback.weighted(self._new_rows / len(feedback.pulls)))
        self._blend.learn(feedback)
        if len(self._arms) < _MOST_ARMS:
            self._arms.update(ids_of(feedback.items))
        self._rows_learned += len(feedback.pulls)
        enough = _ENOUGH_ROWS_PER_WEIGHT * (
            model.weight_count if (model := self._state.model) else 0
        )
        is_thinned = self._periods >= _PERIODS_LEARNED_IN_FULL and self._rows_learned >= enough
        self._observed, self._new_rows = [], 0
        self._most_kept = _FIRST_ROWS if is_thinned else sys.maxsize


@dataclass
class MeanReward:
    """The simplest model of the reward: its mean over the periods that have ended.

    Where rows have a prior, it is a line in that, as in CUPED (Deng, Xu, Kohavi and Walker, 2013).
    """

    total: float = 0.0
    rows: float = 0.0
    mean: float = 0.0
    of_priors: Floats = zeros(3)  # Σ x, Σ x² and Σ x·reward
    mean_prior: float = 0.0
    slope: float = 0.0

    def predict(self, block: Block) -> Floats:
        self.total += block.total(block.reward)
        self.rows += block.total(1.0)
        if (prior := block.prior) is not None:
            self.of_priors += [block.total(prior * one) for one in (1.0, prior, block.reward)]
        predicted = np.full(1, self.mean)
        if self.slope:
            apart = (np.zeros(1) if prior is None else prior) - self.mean_prior
            predicted = (predicted + self.slope * apart).clip(0, 1)
        return np.repeat(predicted[:, None], block.arms.shape[1], axis=1)

    def refit(self) -> None:
        total, squares, products = self.of_priors.tolist()
        self.mean, self.mean_prior = self.total / (self.rows or 1.0), total / (self.rows or 1.0)
        spread = squares - total * self.mean_prior
        self.slope = (products - total * self.mean) / spread if spread > 1e-9 * squares else 0.0
