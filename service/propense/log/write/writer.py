"""Adds closed decisions to one experiment's folder, each exactly once.

A day's newest file is replaced by a longer one until it is full, so light traffic makes few
files and a reader never sees a row twice. Each file records the closing time that it reaches,
which is how a repeated write knows what to leave out. A file of another format, as an upgrade
leaves, counts as full, and so does one with a damaged page.
"""

import base64
import logging
import re
import time
from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from propense.domain.errors import LogError
from propense.log import format
from propense.log.storage.locations import Location
from propense.log.write.encoding import encode, open_own, plain_bytes
from propense.log.write.staging import StagedFile, Staging

logger = logging.getLogger(__name__)

_FULL_ROWS = 50_000
_FULL_VALUES = 2_000_000
_FULL_BYTES = 16 * 1024 * 1024
# Parquet stores repeated text once, so a file's sizes understate the memory that these columns
# take.
_WIDE_TEXT = ("context", "slot_features")


class _Newest(NamedTuple):
    """The file of a day that is to be written."""

    path: Location
    reaches_us: int = 0  # the closing time that the day's files reach
    footer: pq.FileMetaData | None = None  # if it is there already
    rows: pa.Table | None = None


class LogWriter:
    """Writes one experiment's files of one series, which stands for a Redis database."""

    # The columns that give a row's day, and the order in which rows come.
    _dated_by, _ordered_by = "timestamp", "closed_at"
    _group_rows = _FULL_VALUES

    def __init__(self, logs: Location, experiment: str, series: str, table: str = "") -> None:
        self.experiment = experiment
        self._folder = logs / f"experiment={experiment}"
        self._staging = Staging(logs, table or experiment)
        self._prefix = f"part-{series}-"

    def discard_staged(self, and_wait: bool = False) -> None:
        """Deletes the staged files, so that an archiver that was paused cannot publish its own.

        It can wait for a publication that was already under way.
        """
        if self._staging.discard() and and_wait:
            time.sleep(self._folder.longest_move_s)

    def reaches_us(self, day: date) -> int:
        """The time through which a day's files have its rows."""
        for newest in self._parts_in(self._folder / f"date={day}")[-1:]:
            with newest.open_arrow() as opened:
                labels: Any = pq.read_metadata(opened).metadata
                return int(labels[format.CLOSED_THROUGH_KEY])
        return 0

    def stage(
        self, decisions: pa.Table, through_us: int, catalogues: Mapping[str, bytes] | None = None
    ) -> Iterator[StagedFile]:
        """A synced file for each day that gains rows. `decisions` ends at `through_us`.

        `catalogues` has, as compressed JSON, those that the decisions name.
        """
        labels = {
            format.FORMAT_KEY: b"%d" % format.FORMAT_VERSION,
            format.EXPERIMENT_KEY: self.experiment.encode(),
            format.CLOSED_THROUGH_KEY: b"%d" % through_us,
        }
        for digest, packed in (catalogues or {}).items():
            labels[format.CATALOGUE_PREFIX + digest.encode()] = base64.b64encode(packed)
        days = decisions[self._dated_by].cast(pa.date32())
        for day in sorted(map(str, pc.unique(days))):
            rows = decisions.filter(pc.equal(days, pa.scalar(day).cast(pa.date32())))
            folder = self._folder / f"date={day}"
            final, reaches_us, footer, earlier = self._newest_file(folder, rows.schema)
            logged_through = pa.scalar(reaches_us, format.TIMESTAMP)
            rows = rows.filter(pc.greater(rows[self._ordered_by], logged_through))
            if len(rows):
                tables = [rows] if earlier is None else [earlier.cast(rows.schema), rows]
                kept = {} if earlier is None else earlier.schema.metadata
                content = encode(pa.concat_tables(tables), kept | labels, self._group_rows)
                yield self._staging.stage(content, final, footer)

    def _parts_in(self, folder: Location) -> list[Location]:
        """A day's files, from the first to the newest."""
        pattern = re.compile(rf"{re.escape(self._prefix)}[0-9]+\.parquet")
        return [folder / n for n in sorted(filter(pattern.fullmatch, folder.names()), key=_number)]

    def _newest_file(self, folder: Location, schema: pa.Schema) -> _Newest:
        def part(number: int) -> Location:
            return folder / f"{self._prefix}{number:06d}.parquet"

        if not (parts := self._parts_in(folder)):
            return _Newest(part(1))
        newest = parts[-1]
        try:
            with newest.open_arrow() as opened:
                metadata = pq.read_metadata(opened)
                labels: Any = metadata.metadata or {}
                reaches = int(labels[format.CLOSED_THROUGH_KEY])
                if _has_format(metadata, schema) and not _is_full(metadata):
                    rows = _undamaged_rows(newest, opened, metadata)
                    if rows is not None and _wide_bytes(rows) < _FULL_BYTES:
                        return _Newest(
                            newest, reaches, metadata, rows.replace_schema_metadata(labels)
                        )
                return _Newest(part(_number(newest.absolute.name) + 1), reaches)
        except (pa.ArrowInvalid, KeyError) as error:
            raise LogError(
                f"{newest} is damaged or was rewritten by another tool ({error}); "
                "move it out of the folder to let the archiver go on"
            ) from None


class EventWriter(LogWriter):
    """Writes events and merges. They go by the day of their receipt, which is in order."""

    _dated_by = _ordered_by = "received_at"

    def __init__(self, logs: Location, series: str) -> None:
        super().__init__(logs, format.EVENTS_FOLDER, series)
        self._folder = logs / format.EVENTS_FOLDER


def _number(name: str) -> int:
    return int(name.removesuffix(".parquet").rpartition("-")[2])


def _undamaged_rows(
    path: Location, opened: pa.NativeFile, footer: pq.FileMetaData
) -> pa.Table | None:
    """A file's rows, or None if a page fails its checksum.

    If they were written again, the damage would get a valid checksum.
    """
    try:
        return open_own(opened, footer, *_WIDE_TEXT).read()
    except OSError as error:
        logger.error("%s is damaged, so the next part begins: %s", path, error)
        return None


def _wide_bytes(rows: pa.Table) -> int:
    wide = [rows[name] for name in _WIDE_TEXT if name in rows.schema.names]
    return sum(plain_bytes(chunk) for column in wide for chunk in column.chunks)


def _has_format(metadata: pq.FileMetaData, schema: pa.Schema) -> bool:
    """Whether a file has the format number and the columns of `schema`."""
    # Compared as Parquet stores them, where dictionary-encoded text is plain text.
    empty = pa.BufferOutputStream()
    pq.ParquetWriter(empty, schema, store_schema=False).close()
    columns = pq.read_schema(pa.BufferReader(empty.getvalue()))
    version = (metadata.metadata or {}).get(format.FORMAT_KEY)
    return version == b"%d" % format.FORMAT_VERSION and metadata.schema.to_arrow_schema() == columns


def _is_full(metadata: pq.FileMetaData) -> bool:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    arms = max(metadata.schema.to_arrow_schema().get_field_index("arms"), 0)  # Events have none.
    return (
        metadata.num_rows >= _FULL_ROWS
        or sum(group.column(arms).num_values for group in groups) >= _FULL_VALUES
        or sum(group.total_byte_size for group in groups) >= _FULL_BYTES
    )
