"""Visits with the arms on offer in each, and the lessons that their outcomes teach."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from propense_policies.rules.base import Floats

Ints = NDArray[np.int64]
Features = Mapping[str, str | bool | int | float]

NO_ARM = -1


class Item(NamedTuple):
    """An arm as it was offered. One id can be offered with different features."""

    id: str
    features: Features


@dataclass(frozen=True)
class VisitBatch:
    """n visits. Contexts and items are listed once and referred to by position."""

    contexts: Sequence[Features]
    context_of: Ints  # (n,)
    items: Sequence[Item]
    # (n, K) padded with NO_ARM, or (1, K) if every visit has the same.
    candidates: Ints

    def __len__(self) -> int:
        return len(self.context_of)

    def take(self, rows: slice | Ints) -> Self:
        candidates = self.candidates if len(self.candidates) == 1 else self.candidates[rows]
        return replace(self, context_of=self.context_of[rows], candidates=candidates)


def sums_by(groups: Ints, values: Floats, count: int = 0) -> Floats:
    """The sum of `values` in each group, for at least `count` groups."""
    return np.asarray(np.bincount(groups, values, count), dtype=np.float64)


def in_use(indices: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct `indices` in order, and each index's place among them. NO_ARM stays NO_ARM."""
    if size > 8 * indices.size:
        used, places = np.unique(indices, return_inverse=True)
        padded = int(used[0] == NO_ARM)
        return used[padded:], places.reshape(indices.shape) - padded
    present = np.zeros(size + 1, dtype=bool)
    present[indices] = True
    place = np.cumsum(present) - 1
    place[NO_ARM] = NO_ARM
    return np.flatnonzero(present[:size]), place[indices]


@dataclass(frozen=True)
class Feedback:
    """Pulls and rewards to add.

    A reward that comes later than its pull is a row with no pull, and the change in each sum.
    """

    contexts: Sequence[Features]
    context_of: Ints
    items: Sequence[Item]
    item_of: Ints
    pulls: Floats
    rewards: Floats
    squares: Floats

    def weighted(self, weights: Floats) -> Self:
        sums = {name: getattr(self, name) * weights for name in ("pulls", "rewards", "squares")}
        return replace(self, **sums)

    @classmethod
    def join(cls, parts: Sequence["Feedback"]) -> "Feedback":
        contexts: list[Features] = []
        items: list[Item] = []
        context_of, item_of = [], []
        for part in parts:
            used, places = in_use(part.context_of, len(part.contexts))
            context_of.append(places + len(contexts))
            contexts += [part.contexts[place] for place in used.tolist()]
            used, places = in_use(part.item_of, len(part.items))
            item_of.append(places + len(items))
            items += [part.items[place] for place in used.tolist()]
        sums = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("pulls", "rewards", "squares")
        )
        return cls(contexts, np.concatenate(context_of), items, np.concatenate(item_of), *sums)
