"""What an agent is given: visits to choose for, and feedback to learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import NO_ARM, Floats, Ints, in_use

# Flat fields, as features/fields.py makes them. A list is tags or a vector.
Features = Mapping[str, str | bool | int | float | list[str] | list[float]]

Slots = NDArray[np.object_]  # each row's slot, or None where it had none

_SUMS = ("pulls", "rewards", "squares")


class Item(NamedTuple):
    """An arm as it was offered. One id can be offered with different features."""

    id: str
    features: Features


@dataclass(frozen=True)
class VisitBatch:
    """n visits, each a context and its eligible arms. Both are listed once, and named by place."""

    contexts: Sequence[Features]
    context_of: Ints  # (n,)
    items: Sequence[Item]
    # (n, K) padded with NO_ARM, or (1, K) if every visit has the same.
    candidates: Ints

    @classmethod
    def among(cls, items: Sequence[Item], contexts: Sequence[Features]) -> Self:
        """A visit for each context, in which all the items are eligible."""
        return cls(contexts, np.arange(len(contexts)), items, np.arange(len(items))[None])

    def __len__(self) -> int:
        return len(self.context_of)

    def take(self, rows: slice | Ints) -> Self:
        candidates = self.candidates if len(self.candidates) == 1 else self.candidates[rows]
        return replace(self, context_of=self.context_of[rows], candidates=candidates)

    @cached_property
    def is_padded(self) -> bool:
        return bool(self.candidates[:, -1].min() == NO_ARM)

    @cached_property
    def distinct_candidates(self) -> tuple[Ints, Ints]:
        """A row for each different set of candidates, and every row's place among those."""
        return np.unique(self.candidates, axis=0, return_index=True, return_inverse=True)[1:]


@dataclass(frozen=True)
class Feedback:
    """Pulls and rewards to learn from, a row for each.

    A reward that comes later than its pull is a row with no pull, and the change in each sum.
    """

    contexts: Sequence[Features]
    context_of: Ints
    items: Sequence[Item]
    item_of: Ints
    pulls: Floats
    rewards: Floats
    squares: Floats
    decided_at_s: Floats | None = None  # needed only to forget, and to allow for delays
    ids: Ints | None = None  # of the decisions; needed only where rewards come later
    slots: Slots | None = None

    def weighted(self, weights: Floats) -> Self:
        return replace(self, **{name: getattr(self, name) * weights for name in _SUMS})

    @classmethod
    def join(cls, parts: Sequence["Feedback"]) -> "Feedback":
        """All their rows, with only the contexts and items that those use."""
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
        columns = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in (*_SUMS, "decided_at_s", "ids")
            if all(getattr(part, name) is not None for part in parts)
        }
        if any(part.slots is not None for part in parts):
            each = [np.full(len(p.pulls), None) if p.slots is None else p.slots for p in parts]
            columns["slots"] = np.concatenate(each)
        return cls(contexts, np.concatenate(context_of), items, np.concatenate(item_of), **columns)
