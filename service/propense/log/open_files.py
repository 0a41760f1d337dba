"""The files of open decisions, which the archiver has moved out of Redis.

They have the log's columns, less the outcomes, and `record` for what else the archiver needs.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from propense.domain.errors import LogError
from propense.log import format
from propense.log.storage.locations import Location
from propense.log.write.encoding import open_own
from propense.log.write.writer import LogWriter

_DAY = re.compile(r"date=(\d{4}-\d\d-\d\d)")
_GROUPS_HELD = 4


class OpenFiles(LogWriter):
    """One experiment's files of one series. Their rows come in the order of the decisions."""

    _ordered_by = "timestamp"
    _group_rows = 5_000  # A late reward's decision is read with its whole row group.

    def __init__(self, logs: Location, experiment: str, series: str) -> None:
        super().__init__(logs, experiment, series, format.open_table(experiment))
        self.folder = self._folder = logs / format.OPEN_FOLDER / f"experiment={experiment}"
        self._parts_of = lru_cache(maxsize=None)(self._parts_in)
        self._footer_of = lru_cache(maxsize=64)(_footer)
        self._group = lru_cache(maxsize=_GROUPS_HELD)(_row_group)

    def groups_at(self, time_us: int) -> Iterator[pa.Table]:
        """The row groups that may have a decision that was made at this time.

        Those that were read last are kept, and are given again as the same objects.
        """
        parts = self._parts_of(self._folder / f"date={day_of(time_us)}")
        at = bisect_left(parts, time_us, key=lambda part: self._footer_of(part)[0])
        for part in parts[at : at + 1]:
            for group, (first_us, last_us) in enumerate(self._footer_of(part)[1]):
                if first_us <= time_us <= last_us:
                    yield self._group(part, group, first_us, last_us)

    def files_since(self, time_us: int) -> list[Location]:
        days = [name for name in self._days() if name >= f"date={day_of(time_us)}"]
        return [part for name in days for part in self._parts_in(self._folder / name)]

    def delete(self, is_over: Callable[[date, bool, Location], bool]) -> None:
        """Deletes the files that are over, given each one's day and whether it is its last."""
        for name in self._days():
            parts = self._parts_in(folder := self._folder / name)
            for part in parts:
                if is_over(date.fromisoformat(name.removeprefix("date=")), part == parts[-1], part):
                    part.delete()
            folder.delete_if_empty()

    def _days(self) -> list[str]:
        return sorted(filter(_DAY.fullmatch, self._folder.names()))


def day_of(time_us: float) -> date:
    return datetime.fromtimestamp(time_us // 1_000_000, UTC).date()


def last_closing_us(file: Location) -> int:
    with file.open_arrow() as opened:
        return max(last for _, last in _spans(pq.read_metadata(opened), "closed_at"))


def rows_of_units(file: Location, units: Collection[str]) -> pa.Table | None:
    with file.open_arrow() as opened:
        reader = open_own(opened, pq.read_metadata(opened))
        is_theirs = pc.is_in(reader.read(["unit"])["unit"], pa.array(units, pa.string()))
        return reader.read().filter(is_theirs) if pc.any(is_theirs).as_py() else None


def _footer(file: Location) -> tuple[int, list[tuple[int, int]]]:
    """The time that a file reaches, and the times of each row group."""
    with file.open_arrow() as opened:
        footer = pq.read_metadata(opened)
    labels: Any = footer.metadata or {}
    format.check_version(str(file), labels)
    if format.CLOSED_THROUGH_KEY not in labels:
        raise LogError(f"{file} was rewritten by another tool")
    return int(labels[format.CLOSED_THROUGH_KEY]), _spans(footer, "timestamp")


def _spans(footer: pq.FileMetaData, column: str) -> list[tuple[int, int]]:
    at = [footer.schema.column(n).path for n in range(footer.num_columns)].index(column)
    groups: Any = map(footer.row_group, range(footer.num_row_groups))
    return [(one.min_raw, one.max_raw) for one in (g.column(at).statistics for g in groups)]


def _row_group(file: Location, _number: int, first_us: int, last_us: int) -> pa.Table:
    """It goes by the times, since an erasure may have written the file anew meanwhile."""
    with file.open_arrow() as opened:
        footer = pq.read_metadata(opened)
        spans = enumerate(_spans(footer, "timestamp"))
        groups = [n for n, (first, last) in spans if first <= last_us and last >= first_us]
        return open_own(opened, footer, "context").read_row_groups(groups)
