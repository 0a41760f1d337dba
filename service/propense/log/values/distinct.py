"""A column's cells as Python values, with each different value converted only once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.values.json_cells import MAX_DEPTH, TOO_DEEP, parse_json, to_column
from propense.log.values.refusals import DAMAGED, BadValueError, Column, relocating, require
from propense_policies.arrays import pick

T = TypeVar("T")
U = TypeVar("U")

_EXPECTED_CELL = "expected text, numbers or booleans, or objects and lists of them"


@dataclass(frozen=True)
class Distinct(Generic[T]):
    """A Python value for each row, with rows that are alike sharing one. Treat them as read-only.

    Equal values that were spelled differently may each have an entry.
    """

    values: Sequence[T]
    # Each row's position in `values`, all of which are in use.
    index: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.index)

    def take(self, positions: NDArray[Any]) -> "Distinct[T]":
        """The rows at these positions, or where this mask is true."""
        used, index = _compact(self.index[positions], len(self.values))
        return Distinct(pick(self.values, used), index)

    def per_row(self) -> list[T]:
        return list(map(list(self.values).__getitem__, self.index.tolist()))

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.index == code))

    def map(self, convert: Callable[[T], U]) -> "Distinct[U]":
        """Converts each value once. `convert` refuses with a ValueError that holds the advice."""
        converted: list[U] = []
        try:
            for value in self.values:
                converted.append(convert(value))
        except ValueError as error:
            raise BadValueError(self.first_row(len(converted)), str(error)) from None
        return Distinct(converted, self.index)


def _compact(codes: NDArray[Any], count: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Which of `count` codes are in use, and `codes` renumbered to leave the others out."""
    if len(codes) and codes.min() == codes.max():
        return codes[:1].astype(np.int64), np.zeros(len(codes), np.int64)
    codes = codes.astype(np.int64, copy=False)
    in_use = np.zeros(count, dtype=bool)
    in_use[codes] = True
    return np.flatnonzero(in_use), codes if in_use.all() else (np.cumsum(in_use) - 1)[codes]


def distinct(column: Column, depth: int = 0) -> Distinct[Any]:
    """A column of any type as Python values, with None for null."""
    if depth > MAX_DEPTH:
        raise BadValueError(0, TOO_DEEP)
    if isinstance(column.type, pa.JsonType):
        return distinct(column.storage).map(parse_json)
    if pa.types.is_struct(column.type):
        fields = zip(column.type.names, column.flatten(), strict=True)
        return combine({name: distinct(inner, depth + 1) for name, inner in fields}, len(column))
    try:
        if pa.types.is_nested(column.type):
            return Distinct(column.to_pylist(maps_as_pydicts="strict"), np.arange(len(column)))
        entries, codes = distinct_entries(column)
        return Distinct(entries.to_pylist(), codes)
    except (pa.ArrowException, KeyError, ValueError, OverflowError):
        raise BadValueError(0, _EXPECTED_CELL) from None


def distinct_entries(column: Column) -> tuple[Column, NDArray[np.int64]]:
    """A column's different values, null among them, and each row's position among those."""
    if column.type == pa.bool_() and 0 < len(column) == column.true_count:
        return column[:1], np.zeros(len(column), np.int64)
    if not pa.types.is_dictionary(column.type):
        column = plain(column).dictionary_encode()
    size = len(column.dictionary)
    present = np.asarray(column.indices.drop_null())
    if len(present) and not 0 <= present.min() <= present.max() < size:
        with relocating(np.flatnonzero(column.indices.is_valid()).item):
            require((present >= 0) & (present < size), DAMAGED)
    codes = present
    if len(present) < len(column):  # Null takes the code after the last.
        codes = np.full(len(column), size)
        codes[np.asarray(column.indices.is_valid())] = present
    used, codes = _compact(codes, size + 1)
    with relocating(lambda code: np.argmax(codes == code)):
        entries = column.dictionary
        if len(used) != size or size in used[-1:]:
            entries = entries.take(pa.array(used, mask=used == size))
        entries = plain(entries)
    kind = entries.type
    if pa.types.is_decimal(kind) or kind == pa.float32():
        # By way of text, so that 0.1 is the 0.1 that a CSV of the same data would give.
        entries = entries.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_temporal(kind):
        entries = entries.cast(pa.string())
    return entries, codes


def combine(fields: Mapping[str, Distinct[Any]], rows: int) -> Distinct[dict[str, Any]]:
    """An object for each combination of the fields' values that some row has."""
    if not fields:
        return Distinct([{}], np.zeros(rows, np.int64))
    examples, codes = combinations([cells.index for cells in fields.values()])
    objects: list[dict[str, Any]] = [{} for _ in examples]
    for name, cells in fields.items():
        values = cells.values
        for target, code in zip(objects, cells.index[examples].tolist(), strict=True):
            if (value := values[code]) is not None:
                target[name] = value
    return Distinct(objects, codes)


def combinations(
    indices: Sequence[NDArray[np.int64]],
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """A row for each combination of indices that some row has, and each row's place among those."""
    codes, count = np.zeros(rows := len(indices[0]), np.int64), 1
    for index in indices:
        if count * (size := int(index.max(initial=0)) + 1) >= 2**63:
            codes, count = _numbered(codes)
        codes, count = codes * size + index, count * size
    codes, count = _numbered(codes)
    examples = np.empty(count, np.int64)
    examples[codes] = np.arange(rows)
    return examples, codes


def _numbered(values: NDArray[np.int64]) -> tuple[NDArray[np.int64], int]:
    encoded = pa.array(values).dictionary_encode()
    return np.asarray(encoded.indices, np.int64), len(encoded.dictionary)


def is_text(column: Column) -> bool:
    return bool(column.type == pa.string())


def plain(column: Column) -> Column:
    """The column without a dictionary, and with `string` for each of Arrow's kinds of text."""
    if isinstance(column.type, pa.JsonType):
        return to_column(distinct(column).per_row())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.large_string(), pa.string_view(), pa.null()):
        column = column.cast(pa.string())
    if is_text(column):
        try:
            column.validate(full=True)  # Arrow takes a Parquet file's word that its text is UTF-8.
        except pa.ArrowInvalid:
            raw = [value or b"" for value in column.cast(pa.binary()).to_pylist()]
            valid = [value.decode(errors="ignore").encode() == value for value in raw]
            require(np.array(valid), "expected UTF-8 text")
    return column
