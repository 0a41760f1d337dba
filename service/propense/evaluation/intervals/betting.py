"""Anytime-valid bounds on the running mean of scores that are bounded below.

After Waudby-Smith, Wu, Ramdas, Karampatziakis and Mineiro (arXiv 2210.10768). Let X be a score
with conditional mean μ, and m a guess made before seeing it. For a stake λ such that
1 + λ(X − m) > 0 whatever happens,

    ∏ (1 + λ(X − m)) · exp(−λ(μ − m))

is a supermartingale, since 1 + x ≤ eˣ. So is a mixture over stakes, and by Ville's inequality it
ever reaches 1/α with probability at most α. That bounds Σμ from below at all times at once, with
no assumption that the rows are independent or that μ stays the same.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from propense.evaluation.sums.additive import Summable, latest, merged
from propense_policies.arrays import Floats, Ints

_STAKES = 0.85 * 2.0 ** (-np.arange(64) / 2)
# The prior over stakes is nearly flat, down to those that suit hundreds of millions of rows.
_PRIOR = 1 / (1 + (np.arange(64) / 24) ** 2) ** 2
_LOG_PRIOR = np.log(_PRIOR / _PRIOR.sum())

# A bin is the top bits of a float32: its sign, its exponent and three more.
_DROPPED_BITS = 20
_BINS = 1 << (32 - _DROPPED_BITS)
_BIN_WIDTH = 1.125
_MAX_GAIN = 1e30


def _bins(gains: Floats) -> Ints:
    return (gains.astype(np.float32).view(np.uint32) >> _DROPPED_BITS).astype(np.int64)


@dataclass
class Bets(Summable):
    """The bets on one score at every stake, as a count and a sum for each narrow bin of X − m.

    The logarithm is concave, so its chord over a bin understates the wealth, which is safe. The
    cost of a row then does not depend on the number of stakes.
    """

    # The sum and the count as one complex number, so that one pass adds to both.
    bins: NDArray[np.complex128] = field(default_factory=lambda: np.zeros(_BINS, complex))
    guess: float = merged(latest, float)
    guessed: float = 0.0
    worst_loss: float = merged(max, float)
    rows: float = 0.0

    def add(
        self, scores: Floats, least: float, row_weight: Floats | None, starts: Ints | None = None
    ) -> None:
        """Bets on these rows. `least` must bound all scores that could have occurred.

        The rows from each of `starts` to the next may depend on one another, so they are one bet.
        """
        gains, worst_loss, rows = scores - self.guess, self.guess - least, float(len(scores))
        if row_weight is not None:
            gains *= row_weight
            worst_loss, rows = worst_loss * row_weight.max(), float(row_weight.sum())
        if starts is not None:
            gains = np.add.reduceat(gains, starts)
            worst_loss *= np.diff(starts, append=len(scores)).max()
        if gains.max() > _MAX_GAIN:
            gains = np.minimum(gains, _MAX_GAIN)
        np.add.at(self.bins, _bins(gains), gains + 1j)
        self.guessed += self.guess * rows
        self.worst_loss = max(self.worst_loss, worst_loss)
        self.rows += rows

    @property
    def total(self) -> float:
        return float(self.bins.real.sum()) + self.guessed

    @property
    def mean(self) -> float:
        return self.total / self.rows

    def update_guess(self) -> None:
        if self.rows:
            self.guess = min(max(self.mean, -1.0), 1.0)

    def log_wealth(self) -> Floats:
        """The log wealth at each stake, against a mean of 0; −∞ if it could have gone broke."""
        used = np.flatnonzero(self.bins.imag > 0)
        sums, counts = self.bins.real[used], self.bins.imag[used]
        edges = (np.stack([used, used + 1]).astype(np.uint32) << _DROPPED_BITS).view(np.float32)
        inner, outer = edges.astype(np.float64)
        on_outer = (sums - inner * counts) / (outer - inner)
        on_inner = counts - on_outer
        safe = _STAKES * self.worst_loss * _BIN_WIDTH < 1
        stakes = _STAKES[safe, None]
        wealth = np.full(len(_STAKES), -np.inf)
        wealth[safe] = np.log1p(stakes * inner) @ on_inner + np.log1p(stakes * outer) @ on_outer
        wealth += _STAKES * self.guessed
        return wealth


def lower_bound(games: Sequence[Bets], alpha: float) -> float:
    """A bound below the mean at all times, with probability 1 − alpha, from all the games.

    They must be played on the same rows, on scores with the same mean.
    """
    return _solve([game.log_wealth() for game in games], games[0].rows, alpha)


def log_wealth_by_moments(total: Floats | float, squares: Floats | float) -> Floats:
    """A bound below the log wealth at each stake, from the sum of some scores and of their squares.

    No score may be able to fall below −1. It is the inequality of Fan, Grama and Liu (2015).
    """
    curvature = -np.log1p(-_STAKES) - _STAKES
    return np.asarray(np.multiply.outer(total, _STAKES) - np.multiply.outer(squares, curvature))


def lower_bound_by_moments(total: float, squares: float, rows: float, alpha: float) -> float:
    """As `lower_bound`, for scores of which only those two sums are known."""
    return _solve([log_wealth_by_moments(total, squares)], rows, alpha)


def is_above_zero(log_wealths: Sequence[Floats], alpha: float) -> NDArray[np.bool_]:
    """Whether `lower_bound` would be above 0, for each row of the games' log wealths."""
    wealth = sum(np.exp(np.minimum(one + _LOG_PRIOR, 50)).sum(axis=-1) for one in log_wealths)
    return np.asarray(wealth > len(log_wealths) / alpha)


def projected_margin(games: Sequence[Bets], alpha: float, growth: float) -> float:
    """How far `lower_bound` would lie under the estimate, with `growth` times as many rows."""
    centred = [growth * (game.log_wealth() - _STAKES * game.total) for game in games]
    return -_solve(centred, growth * games[0].rows, alpha)


def _solve(log_wealths: list[Floats], rows: float, alpha: float) -> float:
    wealth = np.concatenate([_LOG_PRIOR + one for one in log_wealths])
    wealth += math.log(alpha / len(log_wealths))
    slopes = np.tile(_STAKES, len(log_wealths)) * rows
    bound = float((wealth / slopes).max())
    if not math.isfinite(bound):
        return -math.inf
    # The mixture's log wealth is convex in the bound, so Newton's steps stay on the safe side.
    for _ in range(3):
        shares = np.exp(wealth - slopes * bound)
        bound += float(math.log(shares.sum()) * shares.sum() / (shares @ slopes))
    return bound
