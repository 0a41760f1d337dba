"""Which items of a catalogue match a filter. What was found is kept up to date as they change."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import Ints
from propense_policies.catalogue.changes import Column, text_number

Mask = NDArray[np.bool_]

_MASK_BYTES = 64_000_000  # that are kept


class Term(NamedTuple):
    """A field has one of some values, or else a number within bounds."""

    field: str
    values: tuple[str | float, ...] = ()
    low: float = -math.inf
    high: float = math.inf


def grown(array: NDArray[Any], length: int) -> NDArray[Any]:
    """The array, or a copy with room to spare if it is shorter than this."""
    if len(array) >= length:
        return array
    longer = np.zeros((length + length // 2, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


class _Values:
    """Every value that a field has had, with its item's place and the number of its change."""

    def __init__(self) -> None:
        self.count, self._swept_at = 0, 0
        self.places, self.changes = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self.values = np.zeros(0)

    def add(self, places: Ints, values: NDArray[Any], change: int, latest: NDArray[Any]) -> None:
        if self.count > 2 * self._swept_at + 10_000:
            is_live = latest[self.places[: self.count]] == self.changes[: self.count]
            for name in ("places", "changes", "values"):
                setattr(self, name, getattr(self, name)[: self.count][is_live])
            self.count = self._swept_at = len(self.places)
        span = slice(self.count, self.count + len(places))
        for name, more in (("places", places), ("changes", change), ("values", values)):
            setattr(self, name, array := grown(getattr(self, name), span.stop))
            array[span] = more
        self.count = span.stop


class Filters:
    """The values of a catalogue's fields, and a mask of the places for each recent term."""

    def __init__(self) -> None:
        self._columns: dict[Column, _Values] = {}
        self._latest = np.zeros(1, np.int32)  # the change that each place last had
        self._change = 0
        self._masks: dict[Term, tuple[Mask, int]] = {}  # each as of a change

    def reach(self, size: int) -> None:
        if size != len(self._latest):
            self._latest = np.append(self._latest, np.zeros(size - len(self._latest), np.int32))
            self._masks.clear()

    def apply(self, columns: Mapping[Column, NDArray[Any]], places: Ints) -> None:
        self._change += 1
        self._latest[places] = self._change
        for column, terms in columns.items():
            values = self._columns.setdefault(column, _Values())
            values.add(places[terms["row"]], terms["value"], self._change, self._latest)

    def has_field(self, field: str) -> bool:
        return (field, True) in self._columns or (field, False) in self._columns

    def matching(self, term: Term) -> Mask:
        """It is good until the next change, and must not be written to."""
        mask, as_of = self._masks.pop(term, None) or (np.zeros(len(self._latest), bool), 0)
        if as_of < self._change:
            if as_of:
                mask[self._latest > as_of] = False
            for places in self._found_since(term, as_of):
                mask[places] = True
        if len(self._masks) > min(_MASK_BYTES // len(mask), 1_000):
            del self._masks[next(iter(self._masks))]
        self._masks[term] = mask, self._change
        return mask

    def _found_since(self, term: Term, as_of: int) -> Iterator[Ints]:
        for is_text in (False, True):
            column, wanted = self._columns.get((term.field, is_text)), _wanted(term, is_text)
            if column and (wanted or not (term.values or is_text)):
                start = column.changes[: column.count].searchsorted(np.int32(as_of), "right")
                values = column.values[start : column.count]
                fits = (
                    np.isin(values, wanted)
                    if wanted
                    else (values >= term.low) & (values <= term.high)
                )
                at = start + np.flatnonzero(fits)
                places = column.places[at]
                yield places[self._latest[places] == column.changes[at]]


def _wanted(term: Term, is_text: bool) -> list[float]:
    """A number matches its digits and the reverse, as a table's cell does not say which it is."""
    if is_text:
        return [text_number(one if isinstance(one, str) else f"{one:.15g}") for one in term.values]
    wanted = []
    for value in term.values:
        with suppress(ValueError):
            wanted.append(float(value))
    return wanted
