"""The model of the reward that narrows the intervals, and that `dm` and `dr` go by."""

import sys

from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.feedback import join_feedback
from propense_policies.arrays import Floats
from propense_policies.state.linear.model import LinearModel
from propense_policies.visits import Feedback

# Learning costs more than all the scoring, and late rows add little. So after about a million rows
# only some periods are learned, and once each weight has rows enough, only their first rows.
_PERIODS_LEARNED_IN_FULL = 92
_PERIODS_FOR_EACH_LEARNED = 4
_ENOUGH_ROWS_PER_WEIGHT = 1_000
_FIRST_ROWS = 8_192
# A refit solves a regression for each arm. With more than a few, it waits for so many new rows for
# each further arm, or else until the rows have grown by a third.
_FEW_ARMS = 64
_NEW_ROWS_PER_ARM = 8


class RewardModel:
    """Predicts each eligible arm's reward, from the periods that have ended."""

    def __init__(self) -> None:
        self._model = LinearModel()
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
        return self._model.predictor().means(block.visits).clip(0, 1)

    def refit(self) -> None:
        self._periods += 1
        model = self._model
        due = min(_NEW_ROWS_PER_ARM * (len(model.arms) - _FEW_ARMS), self._rows_learned // 3)
        if not self._observed or self._new_rows < due:
            return
        feedback = join_feedback(self._observed)
        model.learn(feedback.weighted(self._new_rows / len(feedback.pulls)))
        self._rows_learned += len(feedback.pulls)
        enough = _ENOUGH_ROWS_PER_WEIGHT * len(model.arms) * len(model.context.keys)
        is_thinned = self._periods >= _PERIODS_LEARNED_IN_FULL and self._rows_learned >= enough
        self._observed, self._new_rows = [], 0
        self._most_kept = _FIRST_ROWS if is_thinned else sys.maxsize
