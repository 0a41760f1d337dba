"""The one container of contexts, or of arms' features."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from propense_policies.arrays import Floats, Ints, in_use, pick
from propense_policies.features.scale import MAX_MAGNITUDE

T = TypeVar("T")

ARM_ID = "\0id"  # the field that holds an arm's id, beside its features
ABSENT = -1
NUMBERS = frozenset({int, float})
LISTS = frozenset({list, np.ndarray})
MAX_IN_VECTOR = 1e30  # so that it fits a float32


class Labels(NamedTuple):
    """A column of text or booleans: its different values, and each row's place or ABSENT."""

    values: list[str | bool]
    of_row: Ints


# A column of numbers has NaN where a row lacks the field.
FieldColumn = Labels | Floats


class Rows(Sequence[Any]):
    """Rows of flat fields, which can be read a row or a field at a time.

    A log's reader gives `columns`, and a function that makes the rows' objects if anyone asks.
    """

    def __init__(
        self,
        count: int,
        make: Callable[[], Sequence[Any]],
        columns: Mapping[str, FieldColumn] | None = None,
    ) -> None:
        self._count, self._make, self.columns = count, make, columns
        self._kept: dict[Hashable, Any] = {}

    @classmethod
    def of(cls, objects: Sequence[Any], ids: Sequence[str] = ()) -> "Rows":
        """These contexts, or these features of the arms with these `ids`."""
        rows = Rows(len(objects), lambda: objects)
        rows._kept[ARM_ID] = ids
        return rows

    @cached_property
    def objects(self) -> Sequence[Any]:
        return self._make()

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, place: Any) -> Any:
        return self.objects[place]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.objects)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.objects,)

    def take(self, places: Ints) -> "Rows":
        """The rows at these places, without making any object."""
        columns = self.columns and {name: _take(one, places) for name, one in self.columns.items()}
        return Rows(len(places), lambda: pick(self.objects, places), columns)

    @property
    def ids(self) -> Sequence[str]:
        return self.column(ARM_ID)

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, which is called only the first time that `key` is asked for."""
        if key not in self._kept:
            self._kept[key] = make()
        found: T = self._kept[key]
        return found

    def column(self, field: str) -> Sequence[Any]:
        """Each row's value, or None."""
        return self.kept(field, lambda: [row.get(field) for row in self])

    def types(self, field: str) -> set[type]:
        return self.kept((field, "types"), lambda: set(map(type, self.column(field))))

    def numbers(self, field: str, position: int | None = None) -> Floats:
        """Each row's number, or the one at a position of its vector, or else NaN."""

        def read() -> Floats:
            values = self.column(field)
            if position is not None:
                values = [
                    v[position] if is_vector(v) and position < len(v) else None for v in values
                ]
            elif not self.types(field) <= NUMBERS:
                values = [value if type(value) in NUMBERS else None for value in values]
            return np.array(values, float).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)

        return self.kept((field, position), read)

    def vectors(self, field: str, length: int) -> Floats:
        """Each row's vector, or zeros where it has none of this length."""
        absent = np.zeros(length, np.float32)
        found = [v if is_vector(v) and len(v) == length else absent for v in self.column(field)]
        return np.array(found, float).clip(-MAX_IN_VECTOR, MAX_IN_VECTOR)


def is_vector(value: Any) -> bool:
    return type(value) in LISTS and type(value[0]) is not str


def columns_of(rows: Sequence[Any]) -> Mapping[str, FieldColumn] | None:
    return rows.columns if type(rows) is Rows else None


def _take(column: FieldColumn, places: Ints) -> FieldColumn:
    if not isinstance(column, Labels):
        return column[places]
    if len(column.values) <= len(places) // 16 or not len(places):
        return Labels(column.values, column.of_row[places])
    used, of_row = in_use(column.of_row[places], len(column.values))
    return Labels([column.values[place] for place in used.tolist()], of_row)


def join_rows(parts: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """The rows of all the parts. They stay as columns if every part has the same columns."""

    def as_list() -> list[Any]:
        return list(chain.from_iterable(parts))

    tables = [table for table in map(columns_of, parts) if table is not None]
    kinds = {frozenset((name, type(column)) for name, column in table.items()) for table in tables}
    if len(tables) < len(parts) or len(kinds) != 1:
        return as_list()
    columns = {name: _join([table[name] for table in tables]) for name in tables[0]}
    return Rows(sum(map(len, parts)), as_list, columns)


def with_empty_rows(rows: Sequence[Any], count: int) -> Sequence[Any]:
    """The rows, followed by `count` rows that have no field."""
    no_label, no_number = Labels([], np.full(count, ABSENT)), np.full(count, np.nan)
    columns: dict[str, FieldColumn] = {
        name: no_label if isinstance(column, Labels) else no_number
        for name, column in (columns_of(rows) or {}).items()
    }
    return join_rows([rows, Rows(count, lambda: [{}] * count, columns)])


def _join(parts: list[Any]) -> FieldColumn:
    if not isinstance(parts[0], Labels):
        return np.concatenate(parts)
    places: dict[str | bool, int] = {}
    of_rows = []
    for values, of_row in parts:
        joined = [places.setdefault(value, len(places)) for value in values]
        of_rows.append(np.array([*joined, ABSENT])[of_row])
    return Labels(list(places), np.concatenate(of_rows))
