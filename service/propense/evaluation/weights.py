"""What a candidate's importance weights say about how far the log can speak for it."""

import numpy as np

from propense.evaluation.betting import Bets, lower_bound
from propense.evaluation.block import Block
from propense.evaluation.results import Diagnostics, WeightBin
from propense.evaluation.targets.base import TargetChoice
from propense_policies.arrays import Floats

# Below this, unplayable arms only widen the interval, which allows for any reward from them.
MAX_UNSUPPORTED = 0.01

_SMALLEST_BIN = 2.0**-10
_EXPONENT_BIAS = 1023
_FALSE_ALARM = 1e-4


def _unsupported_mass(block: Block, choice: TargetChoice) -> Floats:
    """For each row, or for all at once, the target's mass on arms known to be unplayable."""
    target = choice.distribution
    if target is not None and block.logged is not None:
        playable = target if block.least_logged.all() else target * (block.logged > 0)
        return np.asarray(np.round(1 - playable.sum(axis=1), 9).clip(0))
    eligible = 1.0 if target is None else target.sum(axis=1)
    # A propensity of 1 says that no other arm had any chance.
    return np.round(1 - np.where(block.propensity == 1, choice.chosen, eligible), 9).clip(0)


class ImportanceWeights:
    """A summary of one candidate's weights, and the guards that every estimator must pass."""

    def __init__(self) -> None:
        self._sum = self._squares = self._largest = self._unsupported = 0.0
        self._by_exponent = np.zeros(2048, dtype=np.int64)
        self._bets = Bets()
        self._has_distribution = True

    def add(self, block: Block, choice: TargetChoice, weights: Floats) -> None:
        effective = weights if block.row_weight is None else weights * block.row_weight
        self._sum += float(effective.sum())
        self._squares += float(effective @ effective)
        self._largest = max(self._largest, float(weights.max()))
        self._unsupported += block.total(_unsupported_mass(block, choice))
        self._has_distribution &= choice.distribution is not None
        self._by_exponent += np.bincount(weights.view(np.int64) >> 52 & 2047, minlength=2048)
        self._bets.add(weights - 1, -1.0, block.row_weight, block.starts)

    def diagnostics(self) -> Diagnostics:
        rows, is_known = self._bets.rows, self._has_distribution or self._unsupported
        return Diagnostics(
            ess=self._sum**2 / self._squares if self._squares else 0.0,
            mean_weight=self._sum / rows,
            max_weight=self._largest,
            unsupported_mass=self._unsupported / rows if is_known else None,
        )

    def obstacle(self) -> str | None:
        """Why the log cannot speak for this candidate, if it cannot."""
        if (mass := self._unsupported / self._bets.rows) > MAX_UNSUPPORTED:
            return (
                f"It puts {mass:.1%} of its probability on arms that the log could not play. Check "
                "the arms' names, or log traffic in which those arms have a chance (a floor above "
                "0)."
            )
        if self._largest == 0:
            return "No row of the log shows an arm that it would have played. Collect more traffic."
        # True propensities give weights a mean of at most 1. The slack is for rounded ones.
        if lower_bound([self._bets], _FALSE_ALARM) > 0.01:
            return (
                "Its weights average well above 1, which true probabilities cannot cause. Check "
                "that the propensity is the logged arm's own probability, and that no rows were "
                "filtered by outcome."
            )
        return None

    def histogram(self) -> list[WeightBin]:
        bins = [WeightBin(0, 0, int(self._by_exponent[0]))]
        first = _EXPONENT_BIAS + int(np.log2(_SMALLEST_BIN))
        bins.append(WeightBin(0, _SMALLEST_BIN, int(self._by_exponent[1:first].sum())))
        for exponent in np.flatnonzero(self._by_exponent[first:]).tolist():
            low = _SMALLEST_BIN * 2.0**exponent
            bins.append(WeightBin(low, 2 * low, int(self._by_exponent[first + exponent])))
        return [one for one in bins if one.rows]
