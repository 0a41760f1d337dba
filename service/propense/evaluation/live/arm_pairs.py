"""Proof that one arm is better than another, from the closed decisions in which both had a chance.

A decision that played arm i counts towards i against j with the weight pⱼ / (pᵢ + pⱼ). That is its
inverse propensity, scaled by an amount that does not depend on which of the two was drawn (Li,
Morgan and Zaslavsky's overlap weights, 2018). So the two arms are compared over the same times.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from propense.domain.verdict import default_method
from propense.evaluation.intervals.betting import is_above_zero, log_wealth_by_moments
from propense.evaluation.intervals.normal import critical_value
from propense_policies.arrays import Bounds, Floats, Ints, sums_by

MOST_ARMS = 100
_ALPHA = 0.05
_LEAST_EFFECTIVE = 30  # rewards of each arm, for a normal approximation


class Plays(NamedTuple):
    """Decisions or revisions, with an entry for each arm that one could have played.

    Arms are named by their checksums.
    """

    played: Ints
    propensity: Floats
    other: Ints
    others_chance: Floats
    # Rows of the decisions, which are 0 for a revision, and the changes in rewards and squares.
    changes: Floats
    made_at_s: Floats


@dataclass
class ArmPairs:
    """For each arm against each other: Σ w, Σ w y, Σ w², Σ w² y and Σ w² y²."""

    arms: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # the latest played last
    sums: Floats = field(default_factory=lambda: np.zeros((5, 0, 0)))
    as_of_s: float = 0.0
    after_us: int = 0  # It has counted the draws that closed after this.

    def add(self, plays: Plays, half_life_s: float | None) -> None:
        if not len(plays.played):
            return
        self._make_room(plays.played)
        weights = plays.others_chance / (plays.propensity + plays.others_chance)
        now_s = max(self.as_of_s, float(plays.made_at_s.max()))
        if half_life_s:
            kept = 0.5 ** ((now_s - self.as_of_s) / half_life_s)
            self.sums *= np.array([kept, kept, kept**2, kept**2, kept**2])[:, None, None]
            weights = weights * 0.5 ** ((now_s - plays.made_at_s) / half_life_s)
        self.as_of_s, count = now_s, len(self.arms)
        (rows, has_row), (columns, has_column) = map(self._places, (plays.played, plays.other))
        weights, cells = weights * (has_row & has_column), rows * count + columns
        terms = [*(weights * plays.changes[:2]), *(weights**2 * plays.changes)]
        self.sums += np.reshape([sums_by(cells, one, count**2) for one in terms], self.sums.shape)

    def _make_room(self, played: Ints) -> None:
        recent, plays = np.unique(played, return_counts=True)
        others = self.arms[~np.isin(self.arms, recent)]
        arms = np.append(others, recent[np.argsort(plays)])[-MOST_ARMS:]
        padded = np.pad(self.sums, ((0, 0), (0, 1), (0, 1)))
        places, is_known = self._places(arms)
        places = np.where(is_known, places, len(self.arms))
        self.arms, self.sums = arms, padded[:, places[:, None], places]

    def _places(self, arms: Ints) -> tuple[Ints, np.ndarray]:
        if not len(self.arms):
            return np.zeros(len(arms), np.int64), np.zeros(len(arms), bool)
        order = np.argsort(self.arms)
        places = order[np.minimum(self.arms[order].searchsorted(arms), len(order) - 1)]
        return places, self.arms[places] == arms

    def beaten(self, bounds: Bounds) -> dict[int, list[int]]:
        """The arms that each arm is proved better than, for those that have any."""
        weight, total, squared, squared_total, squares = self.sums
        mean = (total + total.T) / np.maximum(weight + weight.T, 1e-300)
        lead = total - mean * weight
        spread = np.maximum(squares - 2 * mean * squared_total + mean**2 * squared, 0.0)
        lead, variance = lead - lead.T, spread + spread.T
        better, worse = np.nonzero((lead > 0) & (weight > 0) & (weight.T > 0))
        lead, variance = lead[better, worse], variance[better, worse]
        # An arm that is not the best must be proved better than the one that is.
        alpha, width = _ALPHA / max(len(self.arms), 2), bounds[1] - bounds[0]
        is_proved = is_above_zero([log_wealth_by_moments(lead / width, variance / width**2)], alpha)
        if default_method(bounds) == "asymptotic" and len(lead):
            # An arm's large rewards may have yet to come, so each is taken to vary as both do.
            pooled = spread / np.maximum(squared, 1e-300)
            pooled = np.maximum(pooled, pooled.T) * (squared + squared.T)
            reach = critical_value("asymptotic", 2 * alpha, max(float(weight.max()), 1.0))
            is_past = lead > reach * np.sqrt(pooled[better, worse])
            enough = self._effective_rewards(bounds) >= _LEAST_EFFECTIVE
            is_normal = (enough & enough.T)[better, worse]
            is_proved = np.where(is_normal, is_past, is_proved)
        found: dict[int, list[int]] = {}
        for one, other in zip(better[is_proved], worse[is_proved], strict=True):
            found.setdefault(int(self.arms[one]), []).append(int(self.arms[other]))
        return found

    def _effective_rewards(self, bounds: Bounds) -> Floats:
        """Kish's count of the rewards that differ from a usual one, and so tell of the variance."""
        weight, total, squared, squared_total, squares = self.sums
        least = np.full(weight.shape, math.inf)
        for usual in (*bounds, min(max(0.0, bounds[0]), bounds[1])):
            spread = squares - 2 * usual * squared_total + usual**2 * squared
            least = np.minimum(least, (total - usual * weight) ** 2 / np.maximum(spread, 1e-300))
        return least
