"""Factors: ways of turning a field, or several, into a few columns of numbers.

Each is fitted to the examples and then fixed. One field can have several factors, such as a
line and steps for a number, and the search for blocks finds out which says anything.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from propense_policies.arrays import Floats, Ints, sums_by
from propense_policies.features.rows import LISTS, Rows
from propense_policies.stored import stored

F = TypeVar("F", bound="Factor")

AGES = "\0ages"  # the key under which examples' Rows keep how many have come after each
MAX_LEVELS = 4096
COLUMN_BITS = 40  # that hold any column, even a word's hash
_TAGS_AT_EACH_END = 64  # of a longer list, whose latest may be first or last
_KNOTS = 256


class Coded(NamedTuple):
    """Each row's values in a factor's columns. Both arrays are (rows, entries)."""

    values: Floats
    columns: Ints | None = None  # None if each row has a value for every column, in order

    @classmethod
    def one_hot(cls, places: Ints) -> "Coded":
        """A 1 in each of these columns, and nothing for a place of −1."""
        places = places.reshape(len(places), -1)
        return cls((places >= 0).astype(np.float64), np.maximum(places, 0))

    def take(self, rows: Ints) -> "Coded":
        return Coded(self.values[rows], None if self.columns is None else self.columns[rows])

    @property
    def places(self) -> Ints:
        """Each entry's column, which may have to be broadcast over the rows."""
        return np.arange(self.values.shape[-1])[None] if self.columns is None else self.columns

    def dense(self, width: int) -> Floats:
        if self.columns is None:
            return self.values
        if self.columns.shape[1] == 1:
            return np.asarray((self.columns == np.arange(width)) * self.values)
        cells = np.arange(len(self.values))[:, None] * width + self.columns
        summed = sums_by(cells.ravel(), self.values.ravel(), len(self.values) * width)
        return summed.reshape(-1, width)

    def dot(self, other: "Coded") -> Floats:
        """Each row's dot product with each of its own rows of `other`: (rows or 1, K, entries)."""
        if self.columns is None or other.columns is None:
            return np.asarray(np.matvec(other.values, self.values))
        rows = np.arange(len(self.values))[:, None] << COLUMN_BITS
        keys = np.where(self.values != 0, rows + self.columns, -1).ravel()
        order, wanted = np.argsort(keys), rows[..., None] + other.columns
        found = order.take(keys[order].searchsorted(wanted), mode="clip")
        ours = self.values.ravel()[found] * (keys[found] == wanted)
        return np.asarray(np.vecdot(ours, other.values))


class Factor(ABC):
    """A fixed encoding of some fields."""

    @property
    def parts(self) -> Sequence["Factor"]:
        """The factors that it is made from."""
        return ()

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(field for part in self.parts for field in part.fields))

    def values(self) -> set[Any]:
        """The values from its examples that it keeps."""
        return {value for part in self.parts for value in part.values()}

    @property
    def width(self) -> int:
        """The number of columns that the factor gives."""
        return 1

    @property
    def entries(self) -> int:
        """The most columns in which one row has a value."""
        return 1

    @property
    def kind(self) -> str:
        return type(self).__name__

    @abstractmethod
    def encode(self, table: Rows) -> Coded: ...

    def coded(self, table: Rows) -> Coded:
        """As `encode`, but the rows keep it. A fit has too many rows and factors for that."""
        return table.kept((self, "coded"), lambda: self.encode(table))

    def describe(self, column: int) -> dict[str, Any] | None:
        """Each field's value or range in the rows of a column, if it stands for a segment."""
        return None


@dataclass(frozen=True, eq=False)
class OfField(Factor):
    """A factor that reads one field."""

    field: str

    @property
    def fields(self) -> tuple[str, ...]:
        return (self.field,)


@dataclass(frozen=True, eq=False)
class Derived(Factor, Generic[F]):
    """A factor that is worked out from one other."""

    source: F

    @property
    def parts(self) -> Sequence[Factor]:
        return (self.source,)


@stored("constant")
@dataclass(frozen=True)
class Constant(Factor):
    """The factor that is 1 in every row."""

    def encode(self, table: Rows) -> Coded:
        return Coded(np.ones((len(table), 1)))


@stored("levels")
@dataclass(frozen=True, eq=False)
class Levels(OfField):
    """A column for each of a field's values or tags. None stands for its absence."""

    labels: list[Any]
    most_tags: int = 1

    @classmethod
    def count(cls, table: Rows, field: str) -> tuple[Counter[Any], int]:
        """How many rows have each label, and the most labels in one row."""
        if table.types(field).isdisjoint(LISTS):
            return Counter(table.column(field)), 1
        tags = list(map(_labels_of, table.column(field)))
        return Counter(chain.from_iterable(tags)), max(map(len, tags))

    @property
    def width(self) -> int:
        return len(self.labels)

    @property
    def entries(self) -> int:
        return self.most_tags

    @cached_property
    def _places(self) -> dict[Any, int]:
        return {label: place for place, label in enumerate(self.labels)}

    def encode(self, table: Rows) -> Coded:
        return Coded.one_hot(table.kept(self, lambda: self._look_up(table)))

    def _look_up(self, table: Rows) -> Ints:
        column = table.column(self.field)
        if table.types(self.field).isdisjoint(LISTS):
            return self._places_of(column, len(column))
        tags = list(map(_labels_of, column))
        counts = np.array(list(map(len, tags)))
        places = np.full((len(tags), counts.max()), -1)
        listed = self._places_of(chain.from_iterable(tags), int(counts.sum()))
        places[np.arange(places.shape[1]) < counts[:, None]] = listed
        # The known ones first, so that rows need no more entries than those.
        places = -np.sort(-places, axis=1)
        most = (places >= 0).sum(axis=1).max() if self.most_tags > 1 else 1
        return places[:, : max(most, 1)]

    def _places_of(self, labels: Iterable[Any], count: int) -> Ints:
        return np.fromiter(map(self._places.get, labels, repeat(-1)), np.int64, count)

    def values(self) -> set[Any]:
        return set(self.labels)

    def describe(self, column: int) -> dict[str, Any]:
        return {self.field: self.labels[column]}


def _labels_of(value: Any) -> Sequence[Any]:
    if type(value) not in LISTS:
        return (value,)
    if len(value) > 2 * _TAGS_AT_EACH_END:
        value = [*value[:_TAGS_AT_EACH_END], *value[-_TAGS_AT_EACH_END:]]
    return list(dict.fromkeys(value))


@stored("rank")
@dataclass(frozen=True, eq=False)
class Rank(OfField):
    """A number's rank among those seen, from −√3 to √3, or 0 if it is missing.

    Ranks take no harm from outliers or long tails, and a number that drifts on stays at the top.
    """

    position: int | None  # if the field is a vector
    knots: Floats
    ranks: Floats  # of the knots, from 0 to 1

    @classmethod
    def fit(cls, table: Rows, field: str, position: int | None = None) -> "Rank | None":
        values = np.sort(table.numbers(field, position))
        values = values[~np.isnan(values)]
        if not len(values) or values[0] == values[-1]:
            return None
        knots = np.unique(values[np.linspace(0, len(values) - 1, _KNOTS).astype(int)])
        below, up_to = values.searchsorted(knots), values.searchsorted(knots, "right")
        return cls(field, position, knots, (below + up_to) / (2 * len(values)))

    def values(self) -> set[Any]:
        return set(self.knots.tolist())

    def of(self, table: Rows) -> Floats:
        """Each row's rank from 0 to 1, or NaN."""
        numbers = table.numbers(self.field, self.position)
        return table.kept(self, lambda: np.interp(numbers, self.knots, self.ranks))

    def encode(self, table: Rows) -> Coded:
        return Coded(standardised(self.of(table)[:, None]))


def standardised(ranks: Floats) -> Floats:
    """Ranks from 0 to 1, moved to a mean of 0 and a variance of 1. NaN becomes 0."""
    return np.where(ranks == ranks, 12**0.5 * (ranks - 0.5), 0.0)


@stored("parabola")
@dataclass(frozen=True, eq=False)
class Parabola(Derived[Rank]):
    """How far a number's rank is from the middle."""

    def encode(self, table: Rows) -> Coded:
        ranks = self.source.of(table)[:, None]
        return Coded(np.where(ranks == ranks, 12 * (ranks - 0.5) ** 2 - 1, 0.0))


@stored("steps")
@dataclass(frozen=True, eq=False)
class Steps(Derived[Rank]):
    """A column for each of several equally common ranges of a number, and one for its absence."""

    count: int

    @property
    def width(self) -> int:
        return self.count + 1

    @property
    def kind(self) -> str:
        return f"{self.count} steps"

    def encode(self, table: Rows) -> Coded:
        # A rank is below 1, so the last column is left for NaN.
        places = np.fmin(self.source.of(table) * self.count, self.count).astype(np.int64)
        return Coded(np.ones((len(places), 1)), places[:, None])

    def describe(self, column: int) -> dict[str, Any]:
        rank = self.source
        name = rank.field if rank.position is None else f"{rank.field}.{rank.position}"
        if column == self.count:
            return {name: None}
        low, high = np.interp(np.array([column, column + 1]) / self.count, rank.ranks, rank.knots)
        ends = [("from", low)] * (column > 0) + [("below", high)] * (column < self.count - 1)
        return {name: {word: float(f"{end:.10g}") for word, end in ends}}


@stored("pair")
@dataclass(frozen=True, eq=False)
class Pair(Factor):
    """A column for each combination of the columns of two factors, which have one entry each."""

    first: Factor
    second: Factor

    @property
    def parts(self) -> Sequence[Factor]:
        return self.first, self.second

    @property
    def fields(self) -> tuple[str, ...]:
        return self.first.fields + self.second.fields

    @property
    def width(self) -> int:
        return self.first.width * self.second.width

    @property
    def kind(self) -> str:
        return f"{len(self.fields)} fields"

    def encode(self, table: Rows) -> Coded:
        first, second = self.first.encode(table), self.second.encode(table)
        return Coded(first.values * second.values, first.places * self.second.width + second.places)

    def describe(self, column: int) -> dict[str, Any] | None:
        first, second = divmod(column, self.second.width)
        parts = self.first.describe(first), self.second.describe(second)
        return parts[0] | parts[1] if parts[0] and parts[1] else None


def ages_of(table: Rows) -> Ints:
    """How many examples have come after each row. It is 0 for visits, which are all the latest."""
    return table.kept(AGES, lambda: np.zeros(len(table), np.int64))


@stored("recency")
@dataclass(frozen=True, eq=False)
class Recency(Factor):
    """A column for each run of `span` examples, the latest first. A new visit is of the latest."""

    span: int
    count: int

    @property
    def width(self) -> int:
        return self.count

    @property
    def kind(self) -> str:
        return f"runs of {self.span}"

    def encode(self, table: Rows) -> Coded:
        ages = ages_of(table)
        return Coded(
            np.ones((len(ages), 1)), np.minimum(ages // self.span, self.count - 1)[:, None]
        )


@stored("lately")
@dataclass(frozen=True, eq=False)
class Lately(Derived[Factor]):
    """Another factor's columns in the latest `span` examples and in new visits, and 0 before."""

    span: int

    @property
    def width(self) -> int:
        return self.source.width

    @property
    def entries(self) -> int:
        return self.source.entries

    def encode(self, table: Rows) -> Coded:
        values, columns = self.source.encode(table)
        return Coded(values * (ages_of(table) < self.span)[:, None], columns)

    def describe(self, column: int) -> dict[str, Any] | None:
        return self.source.describe(column)
