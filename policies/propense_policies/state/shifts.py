"""Notices when an arm's rate shifts, and works out what the earlier counts are then worth.

A likelihood-ratio test compares each arm's pulls before and after some checkpoints (Besson,
Kaufmann, Maillard and Seznec, 2022). A shift wipes nothing. The earlier counts are kept in two
views: that all rates move together, as by the time of day, and that only those seen to move have.
In each, an arm's earlier counts are doubted as far as its later ones contradict them.

Counts here are pulls and wins, with the axes (2, arms, independent runs).
"""

import math
from dataclasses import dataclass, field

import numpy as np
import scipy

from propense_policies.arrays import Floats

# A steady arm passes this log likelihood ratio in about one test in 50 million.
_THRESHOLD = 16.0
_CHECKPOINTS = 24
_BY_CHANCE, _OWN_MOVE = 4.0, 9.0  # squared standard errors
# The second view is acted on until the odds are this far against it. Only then is it ever tested.
_OPTIMISM = math.log(10)


@dataclass(eq=False)
class Shifts:
    """The latest shift of each run, and the checkpoints since then."""

    # The counts that there were at the shift, and what stands in for them in each view.
    mark: Floats | None = None
    before: Floats | None = None
    log_odds: Floats = field(
        default_factory=lambda: np.zeros(1)
    )  # of the second, by earlier shifts
    # Each has the pulls, the wins, and the pulls that were still pending.
    _checkpoints: list[Floats] = field(default_factory=list)

    def correction(self, counts: Floats) -> Floats:
        """What to add to the counts, to give those from before the shift their present worth."""
        mark, before = self._like(counts)
        worth, log_odds = _carried_over(before, _valid(counts - mark))
        weight = scipy.special.expit(self.log_odds + log_odds + _OPTIMISM)
        return (1 - weight) * worth[:2] + weight * worth[2:] - mark

    def watch(self, counts: Floats, pending: Floats) -> bool:
        """Takes a checkpoint, and says whether it has shown a shift."""
        now = np.concatenate([counts, pending[None]])
        earlier = [_widened(one, now) for one in self._checkpoints]
        if earlier and not counts[1].sum() > earlier[-1][1].sum():
            return False  # The rewards may only be held up.
        self._checkpoints = _thinned([*earlier, now])
        if not earlier:
            return False
        (mark, before), points = self._like(counts), np.stack(earlier, axis=1)
        ratios = _log_ratios(points[:2] - mark[:, None], now[:, None] - points, points[2] + pending)
        strongest = ratios.max(axis=1)
        if not (has_shifted := strongest.max(axis=0) > _THRESHOLD).any():
            return False
        cut = np.take_along_axis(points[:2], strongest.argmax(axis=0)[None, None, None], 1)[:, 0]
        # If all that has come since the last shift agrees with what was before, as when rewards
        # were held up, then there was none.
        is_undone = before[0].any(axis=0) & ~_has_moved(before[:2], _valid(counts - mark))
        cut = np.where(is_undone, counts, cut)
        since = _valid(cut - mark)
        worth, log_odds = _carried_over(before, since)
        log_odds = np.where(has_shifted & before[0].any(axis=0), log_odds, 0.0)
        self.log_odds = (self.log_odds + log_odds).clip(-_OWN_MOVE / 2, 0.0)
        self.before = np.where(has_shifted, worth + np.concatenate([since, since]), before)
        self.mark = np.where(has_shifted, cut, mark)
        return True

    def _like(self, counts: Floats) -> list[Floats]:
        if self.mark is None or self.before is None:
            return [np.zeros(counts.shape), np.zeros((4, *counts.shape[1:]))]
        return [_widened(self.mark, counts), _widened(self.before, counts)]

    def start_again(self) -> None:
        """Drops the checkpoints, as when the counts have changed by something other than pulls."""
        self._checkpoints = []


def _widened(counts: Floats, like: Floats) -> Floats:
    missing = like.shape[1] - counts.shape[1]
    return np.pad(counts, ((0, 0), (0, missing), (0, 0))) if missing else counts


def _valid(counts: Floats) -> Floats:
    pulls = np.maximum(counts[0], 0.0)
    return np.array([pulls, counts[1].clip(0.0, pulls)])


def _thinned(checkpoints: list[Floats]) -> list[Floats]:
    """Without the one that is closest to its neighbours for its age, if there are too many."""
    if len(checkpoints) <= _CHECKPOINTS:
        return checkpoints
    pulls = np.array([one[0].sum() for one in checkpoints])
    dropped = 1 + int(np.argmin((pulls[2:] - pulls[:-2]) / (pulls[-1] - pulls[1:-1] + 1)))
    return checkpoints[:dropped] + checkpoints[dropped + 1 :]


def _log_ratios(first: Floats, second: Floats, pending: Floats) -> Floats:
    """How much likelier two stretches are with a rate each than with one, as clicks.

    Rewards in [0, 1] vary no more than clicks, so this errs towards finding no shift.
    """
    gap = first[1] * second[0] - second[1] * first[0]
    pulls, wins = first[0] + second[0], first[1] + second[1]
    # The normal approximation is quick, and leaves few to work out exactly.
    is_suspect = gap**2 * pulls > _THRESHOLD * first[0] * second[0] * wins * (pulls - wins)
    ratios = np.zeros(gap.shape)
    if (is_suspect := is_suspect & (first[0] >= 1) & (second[0] >= 1)).any():
        first, second = (_valid(one[:2, is_suspect]) for one in (first, second))
        # How many pulls are pending is only an estimate, so each stretch may have as many more or
        # fewer as brings its rate nearer to the other's.
        for one, other in ((first, second), (second, first)):
            alike, slack = one[1] * other[0] / (other[1] + 1e-9), pending[is_suspect]
            one[0] = np.maximum(alike.clip(one[0] - slack, one[0] + slack), one[1])
        ratios[is_suspect] = _fit(first) + _fit(second) - _fit(first + second)
    return ratios


def _fit(counts: Floats) -> Floats:
    pulls, wins = counts
    rates = wins / np.maximum(pulls, 1e-9)
    return np.asarray(-pulls * (scipy.special.entr(rates) + scipy.special.entr(1 - rates)))


def _rates(counts: Floats) -> Floats:
    return np.asarray((counts[1] + 0.5) / (counts[0] + 1))


def _misfits(before: Floats, since: Floats, level: Floats | float) -> tuple[Floats, Floats]:
    """Each arm's squared distance from its earlier rate times `level`, and what chance gives."""
    expected = np.minimum(level * _rates(before), 0.99)
    found = (since[1] + expected) / (since[0] + 1)
    middle = (expected + found) / 2
    noise = middle * (1 - middle) * (1 / (since[0] + 1) + level / (before[0] + 1))
    return (found - expected) ** 2 * (before[0] > 0), noise


def _has_moved(before: Floats, since: Floats) -> np.ndarray:
    misfits, noise = _misfits(before, since, 1.0)
    return np.asarray((misfits > _BY_CHANCE * noise).any(axis=0))


def _carried_over(before: Floats, since: Floats) -> tuple[Floats, Floats]:
    """What each view's earlier counts are worth now, and the log odds that they give the second."""
    together, apart = before[:2], before[2:]
    expected = since[0] * _rates(together)
    won, expected = (((together[0] > 0) * one).sum(axis=0) + 1 for one in (since[1], expected))
    level = np.where(_has_moved(together, since), won / expected, 1.0)
    worth, costs = [], []
    for counts, scale in ((together, level), (apart, 1.0)):
        misfits, noise = _misfits(counts, since, scale)
        # Changing the pulls moves a rate, and keeps how well it is known.
        scaled = np.array([np.maximum(counts[0] / scale, counts[1]), counts[1]])
        doubt, rates = np.maximum(misfits - _OWN_MOVE * noise, 0.0), _rates(scaled)
        worth.append(scaled / (1 + scaled[0] * doubt / (rates * (1 - rates))))
        costs.append(np.minimum(misfits / noise, _OWN_MOVE).sum(axis=0))
    # The first view has fitted a level, which is worth as much as one arm's own move.
    return np.concatenate(worth), (costs[0] + _OWN_MOVE - costs[1]) / 2
