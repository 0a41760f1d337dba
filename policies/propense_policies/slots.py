"""Fills several slots with different arms, so that each slot's probabilities are known exactly.

There are too many rankings to compute the probability of each. So a few are drawn from the policy,
an even set of rankings is added for the floor, and the answer is drawn from those. Given that
weighted set, an arm's probability in a slot is the weight of the rankings that have it there.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import NO_ARM, Floats, Ints
from propense_policies.visits import Features

SLOT = "slot"  # the field of the context that holds a slot's id, and the path of its features

_PRIORITIES_PER_PAGE = 8192
_LEAST_RANKINGS, _MOST_RANKINGS = 4, 128
_TIE_BREAK = 1e-11


class UnfillableError(ValueError):
    """No choice of different arms fills all the slots. `slot` is one that is left empty."""

    def __init__(self, slot: int) -> None:
        super().__init__(slot)
        self.slot = slot


class Rankings(NamedTuple):
    """A weighted set of ways to fill the slots."""

    arms: Ints  # (rankings, slots)
    weights: Floats
    probabilities: Floats  # (slots, arms): the weight of the rankings that have that arm there


def in_slot(context: Features, slot: str, features: Features) -> Features:
    """The context as a policy sees it when it fills this slot."""
    return {**context, SLOT: slot, **{f"{SLOT}.{name}": one for name, one in features.items()}}


def ranking_count(slots: int, arms: int) -> int:
    """How many rankings to draw from a policy."""
    return min(max(_PRIORITIES_PER_PAGE // (slots * arms), _LEAST_RANKINGS), _MOST_RANKINGS)


def fill(priorities: Floats, random: np.random.Generator) -> Ints:
    """Gives each slot in turn the arm of highest priority that no earlier slot has taken.

    `priorities` is (..., slots, rankings, arms), with −∞ for an arm that is not eligible. The
    result is (..., rankings, slots), with NO_ARM where no arm was left.
    """
    # Noise for the arms alone breaks ties evenly in every slot.
    barred = _TIE_BREAK * random.random(priorities[..., 0, :, :].shape)
    picks = []
    for slot in range(priorities.shape[-3]):
        open_to = priorities[..., slot, :, :] + barred
        best = open_to.argmax(axis=-1, keepdims=True)
        is_filled = np.take_along_axis(open_to, best, -1) > -np.inf
        np.put_along_axis(
            barred, best, np.where(is_filled, -np.inf, np.take_along_axis(barred, best, -1)), -1
        )
        picks.append(np.where(is_filled, best, NO_ARM))
    return np.concatenate(picks, axis=-1)


def even_share(policy: Floats, even: Floats, floor: float) -> Floats:
    """The least weight of `even` that gives each of a slot's K possible arms `floor / K`.

    Both are (..., slots, arms). Where no weight is enough, it is 1.
    """
    is_possible = even > 0
    least = floor / np.maximum(is_possible.sum(axis=-1, keepdims=True), 1)
    # The margin is for rounding, which could leave a probability an ulp under the floor.
    shortfall = np.where(is_possible, least * (1 + 1e-12) - policy, 0.0)
    needed = np.maximum(shortfall, 0.0) / np.maximum(even - policy, 1e-300)
    return np.asarray(np.minimum(needed.max(axis=(-2, -1), keepdims=True), 1.0))


class Page:
    """The slots of one page, and which arms each may have. Raises UnfillableError."""

    def __init__(self, eligible: NDArray[np.bool_], random: np.random.Generator) -> None:
        self._eligible, self._random = eligible, random
        self._queues: dict[int, deque[int]] = {}
        self.is_open = bool(eligible.all())  # Any arm may go in any slot.
        self._even_rankings = self._cover()
        self._even = (
            eligible / eligible.shape[1] if self.is_open else self._frequencies(self._even_rankings)
        )
        # An eligible arm is impossible in a slot if other slots cannot do without it.
        self.possible = self._even > 0

    def rankings(self, priorities: Floats, floor: float, arms: Ints | None = None) -> Rankings:
        """The rankings that follow from a policy's priorities, and those of the floor.

        `priorities` is (slots, rankings, arms), for all the arms or else for those in `arms`. A
        single slot stands for them all.
        """
        even = self._even_rankings
        if arms is None and priorities.min() == priorities.max():
            return Rankings(even, np.full(len(even), 1 / len(even)), self._even)
        drawn = self._drawn(priorities, arms)
        own = self._frequencies(drawn)
        share = even_share(own, self._even, floor).item()
        weights = np.full(len(drawn) + len(even), share / len(even))
        weights[: len(drawn)] = (1 - share) / len(drawn)
        probabilities = (1 - share) * own + share * self._even
        return Rankings(np.concatenate([drawn, even]), weights, probabilities)

    def _drawn(self, priorities: Floats, arms: Ints | None) -> Ints:
        if self.is_open and arms is None and len(priorities) == 1:
            ordered = priorities[0] + _TIE_BREAK * self._random.random(priorities.shape[1:])
            return np.asarray(ordered.argsort()[:, : -len(self._eligible) - 1 : -1])
        possible = self.possible if arms is None else self.possible[:, arms]
        drawn = fill(np.where(possible[:, None], priorities, -np.inf), self._random)
        if arms is not None:
            drawn = np.append(arms, NO_ARM)[drawn]
        self._complete(drawn)
        return drawn

    def _frequencies(self, rankings: Ints) -> Floats:
        slots, arms = self._eligible.shape
        counts = np.bincount((rankings + arms * np.arange(slots)).ravel(), minlength=slots * arms)
        return counts.reshape(slots, arms) / len(rankings)

    def _cover(self) -> Ints:
        """Rankings in which each slot has each of its possible arms about equally often.

        They are the rotations of a random order of the arms, mended where a slot excludes an arm.
        Without exclusions they are exactly even.
        """
        slots = np.arange(len(self._eligible))
        some = (
            self._eligible.shape[1] if self.is_open else np.flatnonzero(self._eligible.any(axis=0))
        )
        order = self._random.permutation(some)
        if len(order) < len(slots):
            raise UnfillableError(len(order))
        rankings = order[(np.arange(len(order))[:, None] + slots) % len(order)]
        if self.is_open or (fits := self._eligible[slots, rankings]).all():
            return rankings
        rankings[~fits] = NO_ARM
        self._complete(rankings)
        # Mending may have moved an arm out of the only ranking that had it in some slot.
        missed = np.argwhere(self._eligible & (self._frequencies(rankings) == 0)).tolist()
        forced = (self._forced(rankings[0].tolist(), slot, arm) for slot, arm in missed)
        return np.vstack([rankings, *filter(None, forced)])

    def _forced(self, ranking: list[int], slot: int, arm: int) -> list[int] | None:
        """The ranking with this arm in this slot, if the others can still be filled."""
        holder = ranking.index(arm) if arm in ranking else slot
        ranking[holder], ranking[slot] = NO_ARM, arm
        return ranking if holder == slot or self._place(ranking, holder, {slot}) else None

    def _complete(self, rankings: Ints) -> None:
        for row, slot in np.argwhere(rankings == NO_ARM).tolist():
            ranking = rankings[row].tolist()
            if not self._place(ranking, slot, set()):
                raise UnfillableError(slot)
            rankings[row] = ranking

    def _place(self, ranking: list[int], slot: int, tried: set[int]) -> bool:
        """Finds a slot an arm, moving those of other slots if it must (an augmenting path)."""
        tried.add(slot)
        if slot not in self._queues:
            arms = self._random.permutation(np.flatnonzero(self._eligible[slot]))
            self._queues[slot] = deque(arms.tolist())
        queue, holders = self._queues[slot], {arm: at for at, arm in enumerate(ranking)}
        arm = next((arm for arm in queue if arm not in holders), None)
        if arm is None:
            movable = (arm for arm in queue if holders[arm] not in tried)
            arm = next((arm for arm in movable if self._place(ranking, holders[arm], tried)), None)
            if arm is None:
                return False
        # The arm goes to the back of the queue, so that all take turns.
        queue.remove(arm)
        queue.append(arm)
        ranking[slot] = arm
        return True
