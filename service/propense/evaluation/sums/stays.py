"""The sums behind a contestant's lift over sticky stays, each of which is one observation.

With e a stay's weight less 1, and y its outcome, all are sums of a power of e times a power of y.
So a repeat's reward revises them with no state for each stay, and in any order.
"""

from dataclasses import dataclass, field

import numpy as np

from propense.evaluation.intervals.contrast import Contrast
from propense.evaluation.intervals.normal import sufficiency
from propense.evaluation.pipeline.block import Block
from propense.evaluation.results import Method
from propense.evaluation.sums.additive import Summable, merged, zeros
from propense.evaluation.sums.variance import Powers
from propense.evaluation.targets.base import TargetChoice
from propense_policies.arrays import Bounds, Floats

# These sums cannot show how skewed the outcomes are, so the normal interval waits for this many
# times the stays that it would otherwise need.
_FOR_UNSEEN_SKEW = 2


@dataclass
class StaySums(Summable):
    products: Floats = zeros(3, 3)  # Σ eⁱ yʲ
    of_priors: Floats = zeros(3, 3)  # Σ eⁱ x, Σ eⁱ x² and Σ eⁱ x y, where x is the draw's prior
    excess: Powers = field(default_factory=Powers)
    least_share: float = merged(min, lambda: 1.0)
    most_slots: int = merged(max, lambda: 1)

    @property
    def count(self) -> float:
        return float(self.products[0, 0])

    @property
    def mean(self) -> float:
        return float(self.products[0, 1]) / self.count

    def add_block(self, block: Block, choice: TargetChoice) -> None:
        """Adds draws that have their whole stays' outcomes."""
        assert choice.share is not None
        weights = block.of_first_slots(choice.chosen / block.propensity)
        slots = int(block.by_decision(np.ones(len(block))).max())
        totals = block.by_decision(block.raw_reward)
        priors = np.zeros(len(totals)) if block.prior is None else block.of_first_slots(block.prior)
        self.add_draws(weights, priors, float(choice.share.min()), slots)
        self.revise(weights, priors, totals, totals**2)

    def add_draws(
        self, weights: Floats, priors: Floats, least_share: float, most_slots: int
    ) -> None:
        """Adds stays, each with an outcome of 0."""
        self.products[:, 0] += _powers(weights).sum(axis=1)
        self.of_priors[:, :2] += _powers(weights) @ np.array([priors, priors**2]).T
        self.excess += Powers.of(weights - 1)
        self.least_share = min(self.least_share, least_share)
        self.most_slots = max(self.most_slots, most_slots)

    def revise(self, weights: Floats, priors: Floats, changes: Floats, of_squares: Floats) -> None:
        """Changes the outcomes of stays with these weights, and the squares of their outcomes."""
        self.products[:, 1:] += _powers(weights) @ np.array([changes, of_squares]).T
        self.of_priors[:, 2] += _powers(weights) @ (priors * changes)

    def contrast(self, bounds: Bounds, method: Method) -> Contrast:
        """The lift, for outcomes that have these bounds in each slot."""
        count, mean = self.count, self.mean
        low, high = (
            min(bounds[0], bounds[0] * self.most_slots),
            max(bounds[1], bounds[1] * self.most_slots),
        )
        most = 1 / max(self.least_share, 1e-9) - 1
        reach = max(most * (mean - low), high - mean), max(most * (high - mean), mean - low)
        is_normal = self._is_normal(_spread(self.products), [low, min(max(0.0, low), high), high])
        # The exact interval needs outcomes within their bounds, which adjusted ones may not be.
        products = self._adjusted() if is_normal and method != "exact" else self.products
        (_, linear, squared), mean = products, products[0, 1] / count
        lift = float(linear[1] - mean * linear[0]) / count
        squares = max(float(squared @ [mean**2, -2 * mean, 1]), 0.0)
        # A side that happened to earn little also seems to vary little, so the variance is taken
        # to be at least what it would be if the outcomes did not depend on the side.
        variance = max(squares - count * lift**2, float(squared[0]) * _spread(products))
        return Contrast(count, lift, squares, variance, reach, is_normal)

    def _adjusted(self) -> Floats:
        """The products, with each outcome less what a line in the priors predicts of it."""
        total, squares, products = self.of_priors[0].tolist()
        spread = squares - total**2 / self.count
        slope = (products - total * self.mean) / spread if spread > 1e-9 * squares else 0.0
        changes = [[0, -slope, 0], [0, 0, slope**2], [0, 0, -2 * slope]]
        return np.asarray(self.products + self.of_priors @ np.array(changes))

    def _is_normal(self, spread: float, usual: list[float]) -> bool:
        """Whether the normal interval holds.

        It judges the outcomes as if they were clicks of one size, with the same mean and `spread`.
        """
        gap = min((self.mean - one) ** 2 for one in usual)
        if not (spread and gap and self.excess.squares):
            return False
        rate = gap / (gap + spread)
        clicks = Powers.of(np.array([-rate, 1 - rate]), self.count * np.array([1 - rate, rate]))
        return sufficiency(self.excess, clicks, self.count) >= _FOR_UNSEEN_SKEW


def _spread(products: Floats) -> float:
    count, total, squares = products[0].tolist()
    return float(max(squares / count - (total / count) ** 2, 0.0))


def _powers(weights: Floats) -> Floats:
    return np.asarray((weights - 1) ** np.arange(3)[:, None])
