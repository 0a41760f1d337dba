"""Parquet, ours and other people's."""

import gzip
import json
import zlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from propense.domain.errors import LogError
from propense.log import format
from propense.log.read.batch import MAX_BYTES, MAX_ROWS
from propense.log.read.chunk import Chunk
from propense.log.read.columns import choose_columns
from propense.log.read.files import LogFile
from propense.log.read.query import DOCUMENT_FIELDS
from propense.log.read.selection import Selection
from propense.log.storage.s3 import StorageError
from propense.log.values.shelves import COLUMNS as SHELF_COLUMNS

# Bounds a batch of rows that each list many arms.
_MAX_LIST_ITEMS = 1_000_000
# Without a buffer, Arrow loads a row group's whole column, which may be the whole file's.
_BUFFER_BYTES = 1 << 20
_DICTIONARY_FIELDS = ("arm", "arms", "experiment", "slot", "source", "metric_definitions")
_NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}


def read_parquet(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    try:
        # Opened once, since the archiver may replace the file at this path at any time.
        if file.compressed:
            with file.path.open_bytes() as packed, gzip.open(packed) as unpacked:
                yield from _read(unpacked, file, selection)
        else:
            with file.path.open_arrow() as handle:
                yield from _read(handle, file, selection)
    except (PermissionError, FileNotFoundError, StorageError) as error:
        raise LogError(f"{file.path} cannot be read: {error.strerror}") from None
    except (pa.ArrowException, OSError, EOFError, UnicodeDecodeError, zlib.error) as error:
        raise LogError(
            f"{file.path} is cut short, damaged or not Parquet ({str(error).strip()}); "
            "copy or export it again"
        ) from None


def _read(handle: Any, file: LogFile, selection: Selection) -> Iterator[Chunk]:
    source, query = str(file.path), selection.query
    footer = pq.ParquetFile(handle, buffer_size=_BUFFER_BYTES, pre_buffer=False)
    metadata = footer.metadata
    labels = metadata.metadata or {}
    experiment = file.experiment
    if format.EXPERIMENT_KEY in labels and "experiment" not in query.columns:
        experiment = labels[format.EXPERIMENT_KEY].decode()
    if not selection.wants_experiment(experiment):
        return
    format.check_version(source, labels)
    header, own = footer.schema_arrow.names, format.FORMAT_KEY in labels
    # A release without these columns had nothing to put in them, so they are read as null.
    absent = [n for n in format.SPECIAL_COLUMNS if own and query.challenged and n not in header]
    names = choose_columns(source, header + absent, query, experiment, own)
    if "probabilities" in names and any(key.startswith(format.CATALOGUE_PREFIX) for key in labels):
        names |= {"catalogue": "catalogue", "other_probability": "other_probability"}
    if own and "arm_features" in names and "arms" in names and SHELF_COLUMNS[0] in header:
        names |= dict(zip(SHELF_COLUMNS, SHELF_COLUMNS, strict=True))

    paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
    leaves = {
        field: [leaf for leaf, path in enumerate(paths) if f"{path}.".startswith(f"{name}.")]
        for field, name in names.items()
    }
    documents = [leaf for field in DOCUMENT_FIELDS for leaf in leaves.get(field, [])]
    ids = [leaf for field in _DICTIONARY_FIELDS for leaf in leaves.get(field, [])]

    @cache
    def reader(*encoded: int) -> pq.ParquetFile:
        return pq.ParquetFile(
            handle,
            metadata=metadata,
            read_dictionary=[paths[leaf] for leaf in encoded],
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )

    wanted = [name for name in dict.fromkeys(names.values()) if name not in absent]
    read_leaves = {leaf for some in leaves.values() for leaf in some}
    rows_before, group_count = 0, metadata.num_row_groups
    # One row group at a time, because Arrow cannot join two dictionaries inside a list column.
    for index in range(group_count):
        group = metadata.row_group(index)
        position, rows_before = rows_before, rows_before + group.num_rows
        if not group.num_rows or index * file.section_count // group_count != file.section:
            continue
        # On a damaged footer, group.column() aborts the process, where reading raises an error.
        # Batches of no rows check the footer and decode nothing.
        next(footer.reader.iter_batches(0, [index], sorted(read_leaves), use_threads=False), None)
        if query.filters_by_time and "experiment" not in names:
            span = _time_span(group.column(leaves["timestamp"][0]))
            if span and not selection.wants_span(*span):
                continue
        items = max(group.column(leaf).num_values for leaf in read_leaves)
        size = sum(group.column(leaf).total_uncompressed_size for leaf in read_leaves)
        share = min(_MAX_LIST_ITEMS / max(items, 1), MAX_BYTES / max(size, 1))
        batch_rows = min(max(round(share * group.num_rows), 1), MAX_ROWS)
        # Arrow copies the dictionary so far into each batch, so it pays only while it is small.
        small = [
            leaf for leaf in documents if group.column(leaf).total_uncompressed_size <= MAX_BYTES
        ]
        for batch in reader(*ids, *small).iter_batches(batch_rows, [index], wanted):
            rows = np.arange(position + 1, position + len(batch) + 1)
            position += len(batch)
            columns = {
                field: pa.nulls(len(batch)) if name in absent else batch.column(name)
                for field, name in names.items()
            }
            done = position / max(metadata.num_rows, position)  # The footer may be wrong.
            yield Chunk(
                source, "row", rows, columns, names, done, experiment, labels=labels, file=file.path
            )


def _time_span(column: pq.ColumnChunkMetaData) -> tuple[int, int] | None:
    """The earliest and latest time, if the file's statistics vouch for every row."""
    statistics: Any = column.statistics
    if statistics is None or not statistics.has_min_max or statistics.null_count != 0:
        return None
    if statistics.logical_type.type != "TIMESTAMP":
        return None
    unit = json.loads(statistics.logical_type.to_json())["timeUnit"]
    nanoseconds = _NANOSECONDS[unit]
    return statistics.min_raw * nanoseconds // 1000, statistics.max_raw * nanoseconds // 1000
