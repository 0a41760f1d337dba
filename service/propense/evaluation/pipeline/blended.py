"""The model of `auto`, as a help to the ridge in the first rows of a log."""

import numpy as np

from propense.evaluation.pipeline.block import Block
from propense_policies.arrays import Floats, pick
from propense_policies.state.refitted import Refitted
from propense_policies.visits import Feedback, features_of

# It is far slower than the ridge, and a log that is longer than this has little need of it.
_MOST_PREDICTED, _MOST_LEARNED = 100_000, 30_000
_MOST_ARMS = 200
_FIRST_FIT, _GROWTH_PER_FIT = 400, 1.5
# From so many rows on, it is dropped unless it takes this share off the ridge's squared error.
_TRIAL_ROWS, _LEAST_GAIN = 2_500, 0.01
_KEPT_PER_PERIOD = 0.7  # of the errors that its weight goes by
_SAMPLED = 100


class BlendedReward:
    """Mixes its predictions with the ridge's, by the weight that did best in earlier periods."""

    def __init__(self) -> None:
        self._state: Refitted | None = Refitted()
        self._rows, self._fits_at, self._weight = 0, float(_FIRST_FIT), 0.0
        # The sums of squares and products of the ridge's errors, and of this model's differences.
        self._sums = np.zeros((2, 2))

    def predict(self, block: Block, of_ridge: Floats) -> Floats:
        if self._state is None or (model := self._state.fit.model) is None:
            return of_ridge
        if block.arms.shape[1] > _MOST_ARMS:
            self._state = None
            return of_ridge
        low, high = self._state.fit.rewards
        apart = (low + (high - low) * model.means(block.visits)).clip(0, 1) - of_ridge
        errors = block.reward - block.at_logged_arm(of_ridge)
        both = np.array([errors, block.at_logged_arm(apart)])
        self._sums += both @ both.T
        return np.asarray(of_ridge + self._weight * apart)

    def learn(self, feedback: Feedback) -> None:
        """Ends a period with these rows."""
        if (state := self._state) is None:
            return
        (squares, products), (_, spread) = self._sums
        self._weight = float(np.clip(products / (spread + 1e-300), 0, 1))
        gain = self._weight * (2 * products - self._weight * spread)
        self._sums *= _KEPT_PER_PERIOD
        self._rows += len(feedback.pulls)
        is_idle = self._rows >= _TRIAL_ROWS and gain <= _LEAST_GAIN * squares
        if is_idle or self._rows >= _MOST_PREDICTED or len(feedback.items) > 10 * _MOST_ARMS:
            self._state = None
        elif self._fits_at <= _MOST_LEARNED:
            state.learn(feedback)
            if self._rows >= self._fits_at:
                self._fits_at = _GROWTH_PER_FIT * self._rows
                if _ridge_suffices(feedback):
                    self._state = None
                elif fit := state.next_fit():
                    state.fit = fit()


def _ridge_suffices(feedback: Feedback) -> bool:
    """Whether the rows have at most one field, of a few values, which each have a weight."""
    sides = feedback.contexts, features_of(feedback.items)
    contexts, features = (pick(rows, np.arange(min(len(rows), _SAMPLED))) for rows in sides)
    fields = {name for row in contexts for name in row}
    is_few = len(contexts) < len(feedback.pulls) / 2
    return len(fields) <= 1 and is_few and not (fields and any(features))
