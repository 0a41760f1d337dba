"""From JSON fields with no schema to vectors of bounded length."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

import numpy as np

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.visits import Features

# A field with one of its values; with None if it holds numbers; or with SQUARED for their squares.
Key = tuple[str, str | bool | int | None]

SQUARED = 2
INTERCEPT: Key = ("", None)
_TEXT = {str, bool}
_MAX_DEVIATIONS = 5.0
# Squares are scaled down, so that it takes more evidence to believe in a curve than in a slope.
SQUARE_SCALE = 0.25
_MAX_SQUARE = 9.0
_MAX_MAGNITUDE = 1e100
_MAX_TEXT = 256
_MAX_WAITING = 4096
_ROWS_PER_HALVING = 20_000
_SLOTS_PER_SIGHTING = 8


@dataclass(frozen=True)
class Sparse:
    """Rows of features as (row, key, value) triples, with 1 as the value of text."""

    row_count: int
    keys: list[Key]
    rows: Ints
    key_of: Ints
    values: Floats

    @classmethod
    def of(cls, rows: Sequence[Features]) -> "Sparse":
        values = [value for row in rows for value in row.values()]
        labels: list[Any] = [value if type(value) in _TEXT else None for value in values]
        places: dict[Key, int] = defaultdict(count().__next__)
        keys = zip(chain.from_iterable(rows), labels, strict=True)
        key_of = np.fromiter(map(places.__getitem__, keys), np.int64, len(values))
        numbers = np.array([1.0 if type(value) in _TEXT else value for value in values], float)
        return cls(
            len(rows),
            list(places),
            np.repeat(np.arange(len(rows)), list(map(len, rows))),
            key_of,
            np.minimum(np.maximum(numbers, -_MAX_MAGNITUDE), _MAX_MAGNITUDE),
        )

    def slots(self, slot_of: Mapping[Key, int]) -> Ints:
        """The slot of each triple, or 0 where its key has none."""
        return np.array([slot_of.get(key, 0) for key in self.keys], np.int64)[self.key_of]


@dataclass(frozen=True)
class Encoding:
    """An encoder's slots and scales at one moment."""

    slot_of: Mapping[Key, int]
    centre: Floats
    scale: Floats
    square_slot: Ints  # for each slot, the one that holds its square, or 0

    def encode(self, sparse: Sparse) -> Floats:
        slots = sparse.slots(self.slot_of)
        scaled = (sparse.values - self.centre[slots]) * self.scale[slots]
        vectors = np.zeros((sparse.row_count, len(self.scale)))
        vectors[sparse.rows, slots] = scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        squares = SQUARE_SCALE * (np.minimum(scaled**2, _MAX_SQUARE) - 1)
        vectors[sparse.rows, self.square_slot[slots]] = squares
        vectors[:, 0] = 1.0
        return vectors


@dataclass
class Encoder:
    """Gives each numeric field, and each common value of another field, a slot of the vector.

    Slot 0 is the constant 1. Numbers are standardised by their running mean and deviation, so a
    missing one counts as the mean. The more slots a field holds, the more often a new value of it
    must be seen to get one, which keeps user ids out. When all slots are taken, a value that has
    become common takes over from the rarest. Spare slots go to the squares of numbers, which are
    never sighted and so are the first to be taken back.
    """

    capacity: int
    keys: list[Key] = field(default_factory=lambda: [INTERCEPT])
    # For each slot: recent sightings, then the count, mean and sum of squared deviations.
    moments: Floats = field(default_factory=lambda: np.zeros((4, 1)))
    waiting: dict[Key, float] = field(default_factory=dict)
    rows_since_halving: float = 0.0

    def __post_init__(self) -> None:
        self._slots = {key: slot for slot, key in enumerate(self.keys) if slot}

    def frozen(self) -> Encoding:
        """The encoding as it stands, which later rows do not change."""
        numeric = np.array([value is None for _, value in self.keys])
        _, seen_count, mean, squares = self.moments
        deviation = np.sqrt(squares / np.maximum(seen_count, 1))
        varies = deviation > 1e-12 * np.abs(mean)
        scale = np.where(numeric, varies / np.where(varies, deviation, 1.0), 1.0)
        squares_at = [self._slots.get((name, SQUARED), 0) for name, _ in self.keys]
        square_slot = np.where(numeric & varies, squares_at, 0)
        return Encoding(dict(self._slots), np.where(numeric, mean, 0.0), scale, square_slot)

    def observe(self, sparse: Sparse, counts: Floats) -> list[int]:
        """Takes in rows, each seen `counts` times, and returns the slots with a new meaning."""
        if not sparse.keys:
            return []
        weights = counts[sparse.rows]
        reassigned = self._admit(sparse.keys, sums_by(sparse.key_of, weights))

        slots, size = sparse.slots(self._slots), len(self.keys)
        recent, seen_count, mean, squares = self.moments
        added = sums_by(slots, weights, size)
        added_mean = sums_by(slots, weights * sparse.values, size) / np.maximum(added, 1e-300)
        spread = sums_by(slots, weights * (sparse.values - added_mean[slots]) ** 2, size)
        share = added / np.maximum(seen_count + added, 1e-300)
        squares += spread + (added_mean - mean) ** 2 * seen_count * share
        mean += (added_mean - mean) * share
        seen_count += added
        recent += added

        self.rows_since_halving += float(counts.sum())
        if self.rows_since_halving >= _ROWS_PER_HALVING or len(self.waiting) > _MAX_WAITING:
            self.rows_since_halving = 0.0
            recent /= 2
            commonest = sorted(self.waiting.items(), key=lambda entry: -entry[1])
            self.waiting = {key: seen / 2 for key, seen in commonest[: _MAX_WAITING // 2]}
        return reassigned

    def _may_admit(self, key: Key) -> bool:
        return key not in self._slots and len(str(key[1])) <= _MAX_TEXT

    def _admit(self, keys: list[Key], sightings: Floats) -> list[int]:
        newcomers = [place for place, key in enumerate(keys) if self._may_admit(key)]
        if not newcomers:
            return []
        held = Counter(name for name, _ in self.keys)
        # These rows count too, or a slot that is busy in them could look rare.
        recent = self.moments[0].tolist()
        for key, seen in zip(keys, sightings.tolist(), strict=True):
            if key in self._slots:
                recent[self._slots[key]] += seen
        recent[0] = np.inf
        rarest = min(recent)

        reassigned = []
        for place in sorted(newcomers, key=lambda place: (-sightings[place], str(keys[place]))):
            key = keys[place]
            seen = self.waiting.pop(key, 0.0) + float(sightings[place])
            full = len(self.keys) == self.capacity
            if seen <= held[key[0]] // _SLOTS_PER_SIGHTING or (full and seen <= 4 * rarest + 4):
                self.waiting[key] = seen
                continue
            held[key[0]] += 1
            if full:
                slot = recent.index(rarest)
                self._slots.pop(self.keys[slot])
                self.keys[slot], self.moments[:, slot], recent[slot] = key, 0.0, seen
                self._slots[key] = slot
                reassigned.append(slot)
            else:
                self._append(key)
                recent.append(seen)
            rarest = min(recent)
        for name, value in self.keys[1:]:
            if (
                value is None
                and (name, SQUARED) not in self._slots
                and len(self.keys) < self.capacity
            ):
                self._append((name, SQUARED))
        return reassigned

    def _append(self, key: Key) -> None:
        self._slots[key] = len(self.keys)
        self.keys.append(key)
        self.moments = np.pad(self.moments, ((0, 0), (0, 1)))
