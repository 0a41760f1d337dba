"""What an agent is given: visits to choose for, and feedback to learn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import NO_ARM, Floats, Ints, in_use, pick
from propense_policies.features.rows import Rows, join_rows

# Flat fields, as features/fields.py makes them. A list is tags or a vector.
Features = Mapping[str, str | bool | int | float | list[str] | list[float]]

Slots = NDArray[np.object_]  # each row's slot, or None where it had none

T = TypeVar("T")

_SUMS = ("pulls", "rewards", "squares")


class Item(NamedTuple):
    """An arm as it was offered. One id can be offered with different features."""

    id: str
    features: Features


@dataclass(frozen=True, eq=False)
class Items(Sequence[Item]):
    """Many items, with their ids apart from their features, so that those can stay in columns."""

    ids: Sequence[str]
    features: Sequence[Features]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, place: Any) -> Any:
        return Item(self.ids[place], self.features[place])

    def take(self, places: Ints) -> "Items":
        return Items(pick(self.ids, places), pick(self.features, places))


def ids_of(items: Sequence[Item]) -> Sequence[str]:
    return items.ids if type(items) is Items else list(map(itemgetter(0), items))


def features_of(items: Sequence[Item]) -> Sequence[Features]:
    return items.features if type(items) is Items else list(map(itemgetter(1), items))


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
    def rows(self) -> Rows:
        """Each visit's context. Models that are asked in turn share what they work out of these."""
        return Rows.of([self.contexts[place] for place in self.context_of.tolist()])

    @cached_property
    def is_padded(self) -> bool:
        return bool(self.candidates[:, -1].min() == NO_ARM)

    @cached_property
    def distinct_candidates(self) -> tuple[Ints, Ints]:
        """A row for each different set of candidates, and every row's place among those."""
        rows = np.ascontiguousarray(self.candidates)
        as_bytes = rows.view(f"V{rows[0].nbytes}").ravel()  # far quicker to sort than with `axis`
        return np.unique(as_bytes, return_index=True, return_inverse=True)[1:]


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
    units: Ints | None = None  # whom each row is about, or 0; needed only to forget them
    is_head_start: NDArray[np.bool_] | None = None  # for the rows that were not drawn at random

    def weighted(self, weights: Floats | float) -> Self:
        return replace(self, **{name: getattr(self, name) * weights for name in _SUMS})

    @classmethod
    def join(cls, parts: Sequence["Feedback"]) -> "Feedback":
        """The rows of all the parts, with only the contexts and items that those rows use."""
        contexts, context_of = _in_use_of([(part.contexts, part.context_of) for part in parts])
        some_items, item_of = _in_use_of([(part.items, part.item_of) for part in parts])
        items = Items(
            join_rows(list(map(ids_of, some_items))), join_rows(list(map(features_of, some_items)))
        )
        columns = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in (*_SUMS, "decided_at_s", "ids")
            if all(getattr(part, name) is not None for part in parts)
        }
        if any(part.slots is not None for part in parts):
            each = [np.full(len(p.pulls), None) if p.slots is None else p.slots for p in parts]
            columns["slots"] = np.concatenate(each)
        return cls(join_rows(contexts), context_of, items, item_of, **columns)


def _in_use_of(parts: list[tuple[Sequence[T], Ints]]) -> tuple[list[Sequence[T]], Ints]:
    """Each part's values that its rows use, and every row's place among all of those."""
    picked, of_rows, count = [], [], 0
    for values, of_row in parts:
        used, places = in_use(of_row, len(values))
        picked.append(pick(values, used))
        of_rows.append(places + count)
        count += len(used)
    return picked, np.concatenate(of_rows)
