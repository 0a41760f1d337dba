"""A policy together with what it has learned, for running it outside the service."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from propense_policies.base import ArmStats, Floats, Policy
from propense_policies.sampler import with_floor
from propense_policies.situations import NO_ARM, Ints, Lessons, Situations, in_use

# Thompson's quadrature takes a few hundred numbers for each arm.
_ARMS_AT_ONCE = 4096


class Learner(Protocol):
    def learn(self, lessons: Lessons) -> None: ...

    def probabilities(self, situations: Situations) -> Floats:
        """(n, K), or (1, K) if the same for every visit. After the floor, and 0 for padding."""


class CountingLearner:
    def __init__(self, policy: Policy, floor: float) -> None:
        self._policy = policy
        self._floor = floor
        self._totals: dict[str, Floats] = {}

    def learn(self, lessons: Lessons) -> None:
        used, item_of = in_use(lessons.item_of, len(lessons.items))
        added = np.stack([np.bincount(item_of, one) for one in (lessons.pulls, lessons.rewards)])
        for place, totals in zip(used.tolist(), added.T, strict=True):
            arm = lessons.items[place].id
            self._totals[arm] = self._totals.get(arm, 0.0) + totals

    def probabilities(self, situations: Situations) -> Floats:
        used, candidates = in_use(situations.candidates, len(situations.items))
        unplayed = np.zeros(2)
        totals = np.array([self._totals.get(situations.items[i].id, unplayed) for i in used])
        menus, menu_of = np.unique(candidates, axis=0, return_inverse=True)

        def odds(rows: Ints, width: int) -> Floats:
            stats = ArmStats(*totals.T[:, menus[rows, :width]])
            return with_floor(self._policy.probabilities(stats), self._floor)

        return by_width(menus, odds)[menu_of]


def by_width(candidates: Ints, odds: Callable[[Ints, int], Floats]) -> Floats:
    """Calls `odds` on rows that have the same number of candidates, so it never sees padding."""
    widths = (candidates != NO_ARM).sum(axis=1)
    result = np.zeros(candidates.shape)
    for width in np.unique(widths).tolist():
        rows, step = np.flatnonzero(widths == width), max(1, _ARMS_AT_ONCE // width)
        for start in range(0, len(rows), step):
            result[rows[start : start + step], :width] = odds(rows[start : start + step], width)
    return result


def learner_for(policy: Policy, floor: float) -> Learner:
    return CountingLearner(policy, floor)
