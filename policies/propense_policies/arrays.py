"""Array types, and the few operations on arrays that every part needs."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bounds = tuple[float, float]  # the lowest and the highest

NO_ARM = -1  # pads a row of candidates


def over_arms(values: Floats) -> Floats:
    """The sum along the last axis, which is kept."""
    return np.asarray(values.sum(axis=-1, keepdims=True))


def normalised(weights: Floats) -> Floats:
    return weights / over_arms(weights)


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


def pick(rows: Sequence[T], places: Ints) -> Sequence[T]:
    """The rows at these places. A container that has `take` does that without making objects."""
    take = getattr(rows, "take", None)
    return take(places) if take else [rows[place] for place in places.tolist()]
