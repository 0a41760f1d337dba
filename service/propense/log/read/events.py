"""Reads a table of past events, as /events takes them."""

import hashlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.domain import limits
from propense.domain.errors import LogError
from propense.log.importers.any_table import ENDINGS, Wanted, read_columns
from propense.log.read.chunk import Chunk
from propense.log.read.files import find_files
from propense.log.values.ids import has_id, optional_ids, read_ids
from propense.log.values.numbers import NumberReader
from propense.log.values.refusals import relocating, require
from propense.log.values.times import TimeReader

_REQUIRED, _OPTIONAL = ("unit", "name"), ("time", "value", "item", "id")

Event = dict[str, Any]


class EventTable:
    """Some files of events. `check` reads them all, so that a bad row stops a load at once.

    A row without an id gets one from its content, so that loading it again adds nothing.
    """

    def __init__(self, paths: Sequence[str], names: Mapping[str, str]) -> None:
        self._files = find_files(paths, ENDINGS, lambda file: False)
        self._wanted = Wanted(_REQUIRED, _OPTIONAL, names)
        self._repeated: set[int] = set()

    def check(self, progress: Callable[[float], None]) -> None:
        digests = [np.fromiter(map(_digest, some), np.uint64) for some in self._chunks(progress)]
        if not any(map(len, digests)):
            raise LogError("there are no events in these files")
        distinct, counts = np.unique(np.concatenate(digests), return_counts=True)
        self._repeated = set(distinct[counts > 1].tolist())

    def events(self, progress: Callable[[float], None]) -> Iterator[Event]:
        seen: Counter[int] = Counter()  # Rows that are alike are different events.
        for some in self._chunks(progress):
            for event in some:
                if event.get("id") is None:
                    if (digest := _digest(event)) in self._repeated:
                        seen[digest] += 1
                    event["id"] = f"row-{digest:016x}-{max(seen[digest], 1)}"
                yield event

    def _chunks(self, progress: Callable[[float], None]) -> Iterator[list[Event]]:
        total, before = sum(file.size for file in self._files) or 1, 0
        for file in self._files:
            numbers, times = NumberReader(), TimeReader(steps_allowed=False)
            for chunk in read_columns(file, self._wanted):
                if "time" not in chunk.columns:
                    self._check_without_times(chunk)
                yield _events(chunk, numbers, times)
                progress((before + chunk.done * file.size) / total)
            before += file.size

    def _check_without_times(self, chunk: Chunk) -> None:
        if self._wanted.names.get("time") != "":
            raise LogError(
                f"{chunk.source} has no column 'time', so its events would count as happening now, "
                "and reward open decisions. Pass --column time=NAME, or --column time= if they do"
            )


def _events(chunk: Chunk, numbers: NumberReader, times: TimeReader) -> list[Event]:
    columns: dict[str, Any] = {}
    for field in chunk.columns:
        with chunk.checking(field, needed=True) as column:
            if field == "time":
                microseconds = times.read(column)
                require(microseconds < (time.time() + 60) * 1e6, "expected a time in the past")
                found: Any = pa.array(
                    np.datetime_as_string(microseconds.view("M8[us]"), timezone="UTC")
                )
            elif field == "value":
                found = _values(column, columns["name"], numbers, chunk.untyped)
            else:
                found = (read_ids if field in _REQUIRED else optional_ids)(
                    column, untyped=chunk.untyped
                )
            if found is not None:
                columns[field] = found
    return pa.table(columns).to_pylist()


def _values(column: Any, names: Any, numbers: NumberReader, untyped: bool) -> Any:
    """An empty cell is 1, as for an event that is sent without a value."""
    is_filled = has_id(column, untyped=untyped)
    values, rows = np.ones(len(column)), np.flatnonzero(is_filled)
    is_valued = np.asarray(pc.is_in(names, names.take(rows).unique()))
    require(is_filled | ~is_valued, "expected a number, as other events of this name have one")
    if len(rows):
        with relocating(rows.item):
            values[rows] = numbers.read("value", column.take(rows), "expected a number")
    require(np.abs(values) <= limits.REWARD_MAGNITUDE, "expected a number of a usual size")
    return pa.array(values)


def _digest(event: Event) -> int:
    content = [event.get(field) for field in ("unit", "name", "time", "item")]
    text = repr([*content, event.get("value", 1.0)])
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
