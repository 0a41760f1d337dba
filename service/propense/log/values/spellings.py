"""Whether a log's ids 2 and 2.0 are one id or two."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse

import numpy as np
import pyarrow as pa

from propense.domain.errors import LogError
from propense.log.values.distinct import plain
from propense.log.values.ids import _EXPECTED, _as_spelled, shortened
from propense.log.values.refusals import DAMAGED, BadValueError, Column, require, require_present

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
        # These three are keyed by an id without its decimals. `_first` has the first spelling met
        # in each column, and `twins` both spellings of an id that has two.
        self._first: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.twins: dict[str, tuple[str, str]] = {}
        self._shortened: dict[str, str] = {}  # during this read
        # Ids that must keep their spelling, and ids that are numbers, both without their decimals.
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
