"""Arm, experiment and decision ids as text, whatever type the log gave them."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.log.chunk import (
    DAMAGED,
    EXACT_INTEGERS,
    BadValueError,
    Column,
    distinct,
    is_text,
    plain,
    relocating,
    require,
    require_present,
)

_EXPECTED = "expected an id: text that is not empty, or a whole number"
_LOST_DIGITS = "this id lost digits when it was stored as a number; export the column as text"
# What spreadsheets and databases write in place of a missing value. "NA" and "none" can be arms.
MISSING = r"^(#N/A|#REF!|#VALUE!|#NAME\?|N/A|NULL|NaN|nan|<NA>|\\N)$"
_SPREADSHEET_ROUNDED = r"^\d([.,]\d+)?E\+\d\d$"
# A whole number as pandas writes a float.
_ZERO_DECIMALS = re.compile(r"^(-?[1-9][0-9]*|0)\.0+$")
_NUMERIC_KINDS = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal)


class TwoSpellingsError(LogError):
    """An id was read as 2 before the log showed that 2.0 and 2 are different ids."""


class Spellings:
    """Reads the ids of one kind, such as arms, and remembers how the log spells them.

    In CSV, 2.0 is read as 2, unless a column has two spellings of that number. If the second
    turns up too late, the read fails, and the next read with the same object keeps them apart.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        # All three are by an id's short spelling. This one has the first spelling in each column.
        self._first: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.twins: dict[str, tuple[str, str]] = {}
        self._shortened: dict[str, str] = {}  # during this read
        # The short spellings of ids that stay as they are spelled, and of those that are numbers.
        self._kept: set[str] = set()
        self._numbers: set[str] = set()
        self.has_decimals = False  # in CSV
        # The spellings that have been noted already, by field and by whether it was CSV.
        self._noted: defaultdict[tuple[str, bool], set[str]] = defaultdict(set)

    def include(self, other: "Spellings") -> None:
        """Adds the spellings that `other` found in another part of the same log."""
        for field, firsts in other._first.items():
            for short, name in firsts.items():
                self._note_spelling(field, short, name)
        self.twins = other.twins | self.twins
        self._kept |= other._kept
        self._numbers |= other._numbers
        self.has_decimals |= other.has_decimals

    def _note_spelling(self, field: str, short: str, name: str) -> None:
        if (first := self._first[field].setdefault(short, name)) != name:
            self.twins.setdefault(short, (first, name))
            self._kept.add(short)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds one read of the log, and fails if that read merged two ids."""
        self._shortened.clear()
        yield
        for short in sorted(self._kept & self._shortened.keys()):
            first, second = self.twins.get(short, (self._shortened[short], short))
            raise TwoSpellingsError(
                f"the log has both {first!r} and {second!r} as an {self._kind}, too far apart to "
                "be read as two. If they are one, spell them alike; otherwise rename one"
            )

    def note(self, field: str, column: Column, *, untyped: bool) -> Column:
        """Records how a column spells its ids, and returns it as dictionary<int32, string>."""
        ids = _encode_ids(column, untyped=untyped)
        names = ids.dictionary.to_pylist()
        stored = getattr(column.type, "value_type", column.type)
        if not untyped and any(is_kind(stored) for is_kind in _NUMERIC_KINDS):
            self._numbers.update(names)  # A typed number has no spelling.
            return ids
        noted = self._noted[field, untyped]
        for name in filterfalse(noted.__contains__, names):
            noted.add(name)
            self._note_spelling(field, short := shortened(name), name)
            if name != short:
                (self._numbers if untyped else self._kept).add(short)
                self.has_decimals |= untyped
        return ids

    def shorten(self, ids: Column) -> Column:
        """Ids that have been noted, with 2.0 as 2 wherever that merges no two of them."""
        if not self.has_decimals:
            return ids
        names = ids.dictionary.to_pylist()
        read = list(map(self.find, names))
        self._shortened |= {new: old for old, new in zip(names, read, strict=True) if new != old}
        return pa.DictionaryArray.from_arrays(ids.indices, pa.array(read), safe=False)

    def find(self, name: str) -> str:
        """What the reader calls the id that a file or a user spells this way."""
        short = shortened(name)
        return short if short in self._numbers and short not in self._kept else name


@dataclasses.dataclass(frozen=True)
class LogSpellings:
    """What has been learned of a log's ids, which each later read of it must know."""

    arms: Spellings = dataclasses.field(default_factory=lambda: Spellings("arm"))
    experiments: Spellings = dataclasses.field(default_factory=lambda: Spellings("experiment"))

    def include(self, other: "LogSpellings") -> None:
        self.arms.include(other.arms)
        self.experiments.include(other.experiments)

    @property
    def has_decimals(self) -> bool:
        return self.arms.has_decimals or self.experiments.has_decimals


def shortened(name: str) -> str:
    """An id without its decimals, if they are all zeros."""
    return _ZERO_DECIMALS.sub(r"\1", name) if "." in name else name


def read_ids(column: Column, *, untyped: bool) -> Column:
    """The column as `string`. In CSV, 2.0 is read as 2 unless that would merge two of its ids."""
    ids = _as_spelled(column, untyped=untyped)
    if not untyped:
        return ids
    short = _without_decimals(ids)
    return short if short.equals(ids) or len(short.unique()) == len(ids.unique()) else ids


def has_id(column: Column, *, untyped: bool) -> NDArray[np.bool_]:
    """Which cells are filled, in a column of ids that may have gaps."""
    column = plain(column)
    present = ~np.asarray(column.is_null(nan_is_null=True))
    if is_text(column):
        text = column.fill_null("")
        text = pc.utf8_trim_whitespace(text) if untyped else text
        present &= np.asarray(pc.binary_length(text)) > 0
        if untyped:
            present &= ~_matches(text, MISSING)
    return present


def _without_decimals(ids: Column) -> Column:
    return pc.replace_substring_regex(ids, _ZERO_DECIMALS.pattern, r"\1")


def _as_spelled(column: Column, *, untyped: bool) -> Column:
    """The column as `string`, with no null or empty value."""
    column = plain(column)
    require_present(column, _EXPECTED)
    if pa.types.is_floating(column.type):
        return _from_floats(column)
    if not is_text(column):
        column = _cast_to_text(column)
    elif untyped:
        column = pc.utf8_trim_whitespace(column)
        require(~_matches(column, MISSING), _EXPECTED)
        require(~_matches(column, _SPREADSHEET_ROUNDED), _LOST_DIGITS)
    require(np.asarray(pc.binary_length(column)) > 0, _EXPECTED)
    return column


def _encode_ids(column: Column, *, untyped: bool) -> Column:
    """The column as dictionary<int32, string>, converting each distinct id only once."""
    require_present(column, _EXPECTED)
    if not pa.types.is_dictionary(column.type):
        try:
            column = plain(column).dictionary_encode()
        except pa.ArrowNotImplementedError:
            return _as_spelled(column, untyped=untyped).dictionary_encode()
    codes = column.indices.cast(pa.int32())
    # Arrow's Parquet reader does not check that a code is in the dictionary.
    require(np.asarray(codes).view(np.uint32) < len(column.dictionary), DAMAGED)
    try:
        names = _as_spelled(column.dictionary, untyped=untyped).dictionary_encode()
    except BadValueError:
        # Row by row, which finds the first bad row, or that no row uses the bad entry.
        return _as_spelled(column, untyped=untyped).dictionary_encode()
    if len(names.dictionary) < len(names):
        codes = names.indices.take(codes)
    return pa.DictionaryArray.from_arrays(codes, names.dictionary, safe=False)


def _matches(column: Column, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(column, pattern))


def _from_floats(column: Column) -> Column:
    numbers = np.asarray(column)
    require(np.isfinite(numbers), _EXPECTED)
    require(np.abs(numbers) <= (EXACT_INTEGERS if numbers.itemsize == 8 else 2**24), _LOST_DIGITS)
    whole = pa.array(numbers.astype(np.int64)).cast(pa.string())
    return pc.if_else(pa.array(numbers == np.round(numbers)), whole, column.cast(pa.string()))


def _cast_to_text(column: Column) -> Column:
    if column.type == pa.uuid():
        names = distinct(column.storage).map(lambda raw: str(UUID(bytes=raw)))
        return pa.array(names.values).take(names.index)
    try:
        text = column.cast(pa.string())
    except pa.ArrowException:
        raise BadValueError(0, _EXPECTED) from None
    return (
        _without_decimals(_as_spelled(text, untyped=True))
        if pa.types.is_decimal(column.type)
        else text
    )


def optional_ids(column: Column, *, untyped: bool) -> Column | None:
    """The ids, with null for each row that has none. None if no row has one."""
    if column.null_count == len(column) or not (has_one := has_id(column, untyped=untyped)).any():
        return None
    with relocating((rows := np.flatnonzero(has_one)).item):
        ids = read_ids(column.take(rows), untyped=untyped)
    return ids.take(pa.array(has_one.cumsum() - 1, mask=~has_one))
