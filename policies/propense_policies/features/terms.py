"""Fields as the terms of a linear model or of a network: one for each number, value and tag."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, count
from typing import Any

import numpy as np

from propense_policies.arrays import Floats, Ints, in_use, sums_by
from propense_policies.features.rows import ABSENT, LISTS, FieldColumn, Labels, columns_of
from propense_policies.features.scale import MAX_MAGNITUDE
from propense_policies.visits import Features

# A field with one of its values; with None if it holds numbers; or with SQUARED for their squares.
Key = tuple[str, str | bool | int | None]

SQUARED = 2
INTERCEPT: Key = ("", None)
_TEXT = {str, bool}


@dataclass(frozen=True)
class RowTerms:
    """Rows of fields as (row, key, value) triples, with 1 as the value of text."""

    row_count: int
    keys: list[Key]
    rows: Ints
    key_of: Ints
    values: Floats

    @classmethod
    def of(cls, rows: Sequence[Features], longest: int | None = None) -> "RowTerms":
        """The rows' terms. A vector is projected down if it has more numbers than `longest`."""
        if columns := columns_of(rows):
            return cls._of_columns(columns, len(rows))
        names: Sequence[Any] = rows
        values: list[Any] = [value for row in rows for value in row.values()]
        if not LISTS.isdisjoint(map(type, values)):
            spread = [_spread(row, longest) for row in rows]
            names = [row_names for row_names, _ in spread]
            values = [value for _, row_values in spread for value in row_values]
        labels = [value if type(value) in _TEXT else None for value in values]
        places: dict[Key, int] = defaultdict(count().__next__)
        keys = zip(chain.from_iterable(names), labels, strict=True)
        key_of = np.fromiter(map(places.__getitem__, keys), np.int64, len(values))
        numbers = np.array([1.0 if type(value) in _TEXT else value for value in values], float)
        return cls(
            len(rows),
            list(places),
            np.repeat(np.arange(len(rows)), list(map(len, names))),
            key_of,
            np.minimum(np.maximum(numbers, -MAX_MAGNITUDE), MAX_MAGNITUDE),
        )

    @classmethod
    def _of_columns(cls, columns: Mapping[str, FieldColumn], length: int) -> "RowTerms":
        keys: list[Key] = []
        key_of = np.empty((length, len(columns)), np.int64)
        values = np.ones(key_of.shape)
        for place, (name, column) in enumerate(columns.items()):
            if isinstance(column, Labels):
                key_of[:, place] = np.where(column.of_row < 0, ABSENT, column.of_row + len(keys))
                keys += [(name, label) for label in column.values]
            else:
                key_of[:, place] = np.where(np.isnan(column), ABSENT, len(keys))
                values[:, place] = column.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
                keys.append((name, None))
        cells = np.flatnonzero(key_of != ABSENT)
        used, places = in_use(key_of.take(cells), len(keys))
        keys = [keys[place] for place in used.tolist()]
        return cls(length, keys, cells // key_of.shape[1], places, values.take(cells))

    def slots(self, slot_of: Mapping[Key, int]) -> Ints:
        """The slot of each triple, or 0 where its key has none."""
        return np.array([slot_of.get(key, 0) for key in self.keys], np.int64)[self.key_of]


def _spread(row: Mapping[str, Any], longest: int | None) -> tuple[list[str], list[Any]]:
    """A name and a value for each of a row's terms."""
    names: list[str] = []
    values: list[Any] = []
    for name, value in row.items():
        if type(value) not in LISTS:
            names.append(name)
            values.append(value)
        elif isinstance(value[0], str):
            values += (tags := dict.fromkeys(value))
            names += [name] * len(tags)
        elif longest is None or len(value) <= longest:
            names += _numbered(f"{name}.", len(value))
            values.extend(value)
        else:
            names += _numbered(f"{name}~", longest)
            values += _projected(np.array(value, float), longest).tolist()
    return names, values


@lru_cache(maxsize=32)
def _numbered(prefix: str, length: int) -> list[str]:
    return [f"{prefix}{place}" for place in range(length)]


def _projected(vector: Floats, length: int) -> Floats:
    """A count sketch: each number is added to one of `length`, with a sign fixed by its place."""
    places = np.arange(len(vector))
    signs = 1 - 2 * ((places * places * 2654435761 >> 19) & 1)
    return sums_by(places % length, vector.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE) * signs)
