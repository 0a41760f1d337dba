"""From JSON fields to the rows of an embedding table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from propense_policies.arrays import Floats, sums_by
from propense_policies.features.encoder import INTERCEPT, Key, Sparse
from propense_policies.visits import Features

_MAX_DEVIATIONS = 5.0

# numpy's in serving and JAX's in training. The networks use only what the two have in common.
Array = Any


class Bags(NamedTuple):
    """Each row's table rows and their weights, (n, width), padded with weight 0."""

    slots: Array
    weights: Array

    def take(self, rows: Array) -> "Bags":
        return Bags(self.slots[rows], self.weights[rows])


@dataclass(frozen=True)
class Vocabulary:
    """The fields and values that a trained model knows. Slot 0 is in every bag."""

    keys: Sequence[Key]
    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, rows: Sequence[Features], size: int = 50_000) -> "Vocabulary":
        sparse = Sparse.of(rows)
        counts = np.bincount(sparse.key_of, minlength=len(sparse.keys))
        means = sums_by(sparse.key_of, sparse.values, len(counts)) / counts
        deviations = sparse.values - means[sparse.key_of]
        spread = np.sqrt(sums_by(sparse.key_of, deviations**2, len(counts)) / counts)
        # Centring a field that is mostly absent, such as a word count, would erase its presence.
        centred = (counts > len(rows) / 2) & (spread > 1e-12 * np.abs(means))
        size_of = np.where(centred, spread, np.hypot(means, spread))
        kept = np.argsort(-counts, kind="stable")[: size - 1]
        return cls(
            [INTERCEPT, *(sparse.keys[place] for place in kept.tolist())],
            np.append(0.0, np.where(centred, means, 0.0)[kept]),
            np.append(0.0, 1 / np.where(size_of > 1e-100, size_of, 1.0)[kept]),
        )

    @cached_property
    def _slot_of(self) -> dict[Key, int]:
        return {key: slot for slot, key in enumerate(self.keys)}

    def bags(self, rows: Sequence[Features]) -> Bags:
        sparse = Sparse.of(rows)
        known = sparse.slots(self._slot_of)
        row, values, known = sparse.rows[known > 0], sparse.values[known > 0], known[known > 0]
        place = 1 + np.arange(len(row)) - np.searchsorted(row, row)
        slots = np.zeros((len(rows), place.max(initial=0) + 1), np.int32)
        weights = np.zeros(slots.shape, np.float32)
        slots[row, place] = known
        scaled = (values - self.centre[known]) * self.scale[known]
        weights[row, place] = scaled.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        weights[:, 0] = 1.0
        # A long bag must not have a longer sum than a short one.
        weights /= np.sqrt(1 + np.bincount(row, minlength=len(rows)), dtype=np.float32)[:, None]
        return Bags(slots, weights)
