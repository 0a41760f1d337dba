"""The terms that a model knows, and rows as the numbers that it takes: vectors, or bags.

A slot here is a term's position. It has nothing to do with the slots of a page.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from propense_policies.arrays import Floats, Ints, pick
from propense_policies.features.fields import by_position
from propense_policies.features.rows import FieldColumn, Labels, Rows, columns_of
from propense_policies.features.scale import MAX_MAGNITUDE, Scale
from propense_policies.features.terms import INTERCEPT, SQUARED, Key, RowTerms
from propense_policies.features.words import MAX_WORDS, is_prose, words_of
from propense_policies.stored import stored
from propense_policies.visits import Features

# An array: numpy's in serving, and JAX's in training. The networks use only what both have.
Array = Any

# Squares are scaled down, so that it takes more evidence to believe in a curve than in a slope.
SQUARE_SCALE = 0.25
_MAX_SQUARE = 9.0
_MAX_TERMS = 50_000
_SAMPLED = 1_000
_WORDS = "\0words"  # ends the name under which a field's words are terms


class Bags(NamedTuple):
    """Each row's slots and their weights, (n, width), padded with weight 0."""

    slots: Array
    weights: Array

    def take(self, rows: Array) -> "Bags":
        return Bags(self.slots[rows], self.weights[rows])


@stored("vocabulary")
@dataclass(frozen=True)
class Vocabulary:
    """Each term's slot and scale. Slot 0 is the constant 1."""

    keys: Sequence[Key]
    scales: Floats  # the parts of a Scale, for each slot
    reads_tags: bool = True  # Models of format 1 knew a list's items by their positions.
    longest_vector: int | None = None  # that is read as it is; a longer one is projected down

    @classmethod
    def fit(cls, rows: Sequence[Features]) -> "Vocabulary":
        """The vocabulary of the terms that are commonest in these rows."""
        sample = Rows.of(pick(rows, np.arange(0, len(rows), len(rows) // _SAMPLED + 1)))
        texts = {name for row in sample for name, value in row.items() if type(value) is str}
        prose = sorted(name for name in texts if is_prose(sample, name))
        terms = RowTerms.of(_with_words(rows, prose))
        counts = np.bincount(terms.key_of, minlength=len(terms.keys))
        # A text or a word that came only once could teach nothing, and might name someone.
        is_prose_term = [name.removesuffix(_WORDS) in prose for name, _ in terms.keys]
        order = np.argsort(-counts, kind="stable")
        kept = order[(counts > np.array(is_prose_term, bool))[order]][: _MAX_TERMS - 1].tolist()
        by_key = np.split(terms.values[np.argsort(terms.key_of)], np.cumsum(counts))
        # Centring a field that is mostly absent, such as a word count, would erase its presence.
        scales = [_scale_of(by_key[place], counts[place] > len(rows) / 2) for place in kept]
        keys = [INTERCEPT, *(terms.keys[place] for place in kept)]
        return cls(keys, np.array([Scale(), *scales]).T)

    @cached_property
    def _slot_of(self) -> dict[Key, int]:
        return {(name, value): slot for slot, (name, value) in enumerate(self.keys) if slot}

    @cached_property
    def _prose(self) -> list[str]:
        return sorted({name[: -len(_WORDS)] for name, _ in self.keys if name.endswith(_WORDS)})

    @cached_property
    def _square_slots(self) -> Ints:
        """For each slot of a number that varies, the slot that holds its square. Otherwise 0."""
        found = [value is None and self._slot_of.get((n, SQUARED), 0) for n, value in self.keys]
        return np.where(self.scales[-1] > 0, found, 0)

    def vectors(self, rows: RowTerms | Sequence[Features]) -> Floats:
        """A number for each row and slot. A missing number counts as its mean."""
        if not isinstance(rows, RowTerms) and (columns := columns_of(rows)):
            return self._vectors_of(columns, len(rows))
        terms = rows if isinstance(rows, RowTerms) else RowTerms.of(rows, self.longest_vector)
        slots = terms.slots(self._slot_of)
        scaled = Scale(*self.scales.take(slots, axis=1)).apply(terms.values)
        vectors = np.zeros((terms.row_count, len(self.keys)))
        vectors[terms.rows, slots] = scaled
        vectors[terms.rows, self._square_slots[slots]] = square(scaled)
        vectors[:, 0] = 1.0
        return vectors

    def _vectors_of(self, columns: Mapping[str, FieldColumn], count: int) -> Floats:
        by_slot, rows = np.zeros((len(self.keys), count)), np.arange(count)
        for name, column in columns.items():
            if isinstance(column, Labels):
                slots = [self._slot_of.get((name, label), 0) for label in column.values]
                by_slot.ravel()[np.array([*slots, 0])[column.of_row] * count + rows] = 1.0
            elif slot := self._slot_of.get((name, None)):
                numbers = column.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
                scaled, absent = Scale(*self.scales[:, slot]).apply(numbers), np.isnan(column)
                by_slot[slot] = np.where(absent, 0.0, scaled)
                by_slot[self._square_slots[slot]] = np.where(absent, 0.0, square(scaled))
        by_slot[0] = 1.0
        return by_slot.T

    def bags(self, rows: Sequence[Features]) -> Bags:
        rows = _with_words(rows, self._prose)
        terms = RowTerms.of(rows if self.reads_tags else list(map(by_position, rows)))
        known = terms.slots(self._slot_of)
        row, values, known = terms.rows[known > 0], terms.values[known > 0], known[known > 0]
        place = 1 + np.arange(len(row)) - np.searchsorted(row, row)
        slots = np.zeros((len(rows), place.max(initial=0) + 1), np.int32)
        weights = np.zeros(slots.shape, np.float32)
        slots[row, place] = known
        weights[row, place] = Scale(*self.scales[:, known]).apply(values)
        weights[:, 0] = 1.0
        # A long bag must not have a longer sum than a short one.
        weights /= np.sqrt(1 + np.bincount(row, minlength=len(rows)), dtype=np.float32)[:, None]
        return Bags(slots, weights)


def _with_words(rows: Sequence[Features], prose: Sequence[str]) -> Sequence[Features]:
    """The rows, with the words of these fields as tags."""

    def tags(row: Features) -> Features:
        found = {name: words_of(text) for name in prose if isinstance(text := row.get(name), str)}
        return {name + _WORDS: [*words[:MAX_WORDS]] for name, words in found.items() if words}

    return [{**row, **tags(row)} for row in rows] if prose else rows


def square(scaled: Floats) -> Floats:
    return np.asarray(SQUARE_SCALE * (np.minimum(scaled**2, _MAX_SQUARE) - 1))


def _scale_of(values: Floats, is_usual: bool) -> Scale:
    """A term's scale. It ends where the values do, so a number that drifts on changes nothing."""
    low, high = values.min(), values.max()
    if low == high:  # as for any text
        return Scale(low, high, factor=1 / max(abs(low), 1e-100))
    scale = Scale.of(values, centred=is_usual)
    return scale._replace(low=max(scale.low, low), high=min(scale.high, high))
