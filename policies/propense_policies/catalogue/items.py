"""A process's copy of a catalogue. Each item has a place, which is the same in every process."""

import json
from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import Ints
from propense_policies.catalogue.changes import AVAILABLE, DELETED, Changes
from propense_policies.catalogue.filters import Filters, grown
from propense_policies.catalogue.tokens import TOKENS, WIDTH
from propense_policies.visits import Features

# Place 0 is never an item's. It stands for an unknown one, and for padding.
NOWHERE = 0

_RECENT_CODES = 20_000
_NEWEST = 2_000
_QUICKLY_COPIED, _AMPLE = 100_000, 1_400_000  # items


class _Codes:
    """Finds many items' places by their codes at once. The latest are sorted apart, being few."""

    def __init__(self) -> None:
        none = np.full(1, np.iinfo(np.uint64).max, np.uint64), np.zeros(1, np.int32)
        self._none, self._parts = none, [none, none]  # The last code of each ends any search.

    def add(self, codes: NDArray[np.uint64], places: Ints) -> None:
        order = codes.argsort()
        settled, recent = self._parts[0], _merged(self._parts[1], codes[order], places[order])
        is_many = len(recent[0]) > _RECENT_CODES
        self._parts = [_merged(settled, *recent), self._none] if is_many else [settled, recent]

    def find(self, codes: NDArray[np.uint64]) -> NDArray[np.int32]:
        found = np.zeros(len(codes), np.int32)
        for known, places in self._parts:
            if len(known) > 1:
                at = known.searchsorted(codes)
                np.copyto(found, places[at], where=known[at] == codes)
        return found


def _merged(part: tuple[Any, Any], codes: Any, places: Any) -> tuple[Any, Any]:
    """A code that is there already comes first in its new place, so that a search finds that."""
    at = part[0].searchsorted(codes)
    return np.insert(part[0], at, codes), np.insert(part[1], at, places)


class Catalogue:
    """The items, as of the changes that it has been given."""

    def __init__(self) -> None:
        self.size = 1  # the places in use
        self.places: dict[str, int] = {}
        self.ids: list[str] = [""]
        self._described: list[bytes] = [b"{}"]
        self.tokens = np.zeros((1, WIDTH), np.int32)
        self.width = 1  # the most tokens that an item has had
        self.is_available = np.zeros(1, bool)
        self.added_s = np.zeros(1)
        self._code_at = np.zeros(1, np.uint64)
        self._codes, self.filters = _Codes(), Filters()
        self._counts = np.zeros(TOKENS, np.int32)  # of the items that have each token
        # The logarithm of those counts, or infinity for a token that no two items share.
        self.commonness = np.full(TOKENS, np.inf, np.float32)
        self.newest = np.zeros(0, np.int64)  # the places that were last added, the latest first
        self.first_added_s, self.changes = np.inf, 0

    def apply(self, changes: Changes, places: Ints, added_s: NDArray[Any]) -> None:
        """Puts each row in its place, over any item that was there, unless that is NOWHERE."""
        self.reach(int(places.max()) + 1)
        places, rows, ids = places.astype(np.int64), changes.rows, self.ids
        is_kept = (rows["state"] != DELETED) & (places != NOWHERE)
        for place, id, described, kept in zip(
            places.tolist(), changes.ids, changes.described, is_kept.tolist(), strict=True
        ):
            if self.places.get(ids[place]) == place:
                del self.places[ids[place]]
            ids[place], self._described[place] = (id, described) if kept else ("", b"{}")
            if kept:
                self.places[id] = place
        tokens = (rows["tokens"] * is_kept[:, None]).astype(np.int32)
        self.width = max(self.width, int(np.count_nonzero(tokens.any(axis=0))))
        self._recount(self.tokens[places], tokens)
        is_new = is_kept & (self._code_at[places] != rows["code"])
        self._codes.add(rows["code"][is_new], places[is_new])
        self.tokens[places], self._code_at[places] = tokens, rows["code"] * is_kept
        self.is_available[places] = is_kept & (rows["state"] == AVAILABLE)
        self.added_s[places] = added_s
        if is_new.any():
            newest = np.append(places[is_new][::-1], self.newest)
            self.newest = newest[np.argsort(-self.added_s[newest], kind="stable")[:_NEWEST]]
            self.first_added_s = min(self.first_added_s, float(added_s[is_new].min()))
        self.filters.apply(changes.columns, places)

    def reach(self, size: int) -> None:
        """Makes room for so many places."""
        self.changes += 1
        self.size = max(self.size, size)
        self.ids.extend(repeat("", self.size - len(self.ids)))
        self._described.extend(repeat(b"{}", self.size - len(self._described)))
        # Copying many tokens would hold up requests, and zeros take no memory until they are used.
        self.tokens = grown(self.tokens, max(self.size, _AMPLE * (self.size > _QUICKLY_COPIED)))
        for name in ("is_available", "added_s", "_code_at"):
            setattr(self, name, grown(getattr(self, name), self.size))
        self.filters.reach(len(self.is_available))

    def _recount(self, old: NDArray[np.int32], new: NDArray[np.int32]) -> None:
        old, new = old[old > 0], new[new > 0]
        np.subtract.at(self._counts, old, np.int32(1))
        np.add.at(self._counts, new, np.int32(1))
        counts = self._counts[changed := np.append(old, new)]
        self.commonness[changed] = np.where(counts > 1, np.log(np.maximum(counts, 1)), np.inf)

    def by_codes(self, codes: NDArray[np.uint64]) -> Ints:
        found = self._codes.find(codes)
        return np.where(self._code_at[found] == codes, found, NOWHERE).astype(np.int64)

    def by_ids(self, ids: Iterable[str]) -> Ints:
        return np.fromiter(map(self.places.get, ids, repeat(NOWHERE)), np.int64)

    def described(self, places: Iterable[int]) -> list[bytes]:
        """These items' abridged fields, as JSON."""
        return list(map(self._described.__getitem__, places))

    def fields(self, place: int) -> Features:
        fields: Features = json.loads(self._described[place])
        return fields
