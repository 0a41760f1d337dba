"""Reads and writes the Parquet files of our own log."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_ROW_GROUP_VALUES = 1_000_000
_ROW_GROUP_TEXT_BYTES = 128 * 1024 * 1024
_PAGE_BYTES = 1024 * 1024  # Arrow's limit, for a dictionary too
# Long and much repeated, these stay dictionary-encoded in memory. The file has plain text.
_SHARED_TEXT = [
    "arms.list.element",
    "arm_features",
    "policy",
    "policy_parameters",
    "challenger",
    "metric_definitions",
    "signals",
]


def open_own(opened: pa.NativeFile, footer: pq.FileMetaData, *encoded: str) -> pq.ParquetFile:
    """A reader that verifies checksums, and keeps the shared text and `encoded` as dictionaries."""
    names = footer.schema.to_arrow_schema().names
    paths = [path for path in (*_SHARED_TEXT, *encoded) if path.partition(".")[0] in names]
    return pq.ParquetFile(
        opened, metadata=footer, read_dictionary=paths, page_checksum_verification=True
    )


def plain_bytes(texts: Any) -> int:
    """The size that a dictionary-encoded array of text would have if it were not."""
    return pc.sum(pc.binary_length(texts.dictionary).take(texts.indices)).as_py() or 0


def encode(table: pa.Table, labels: Mapping[bytes, bytes], group_rows: int) -> pa.Buffer:
    """The bytes of a Parquet file with these rows in time order, and `labels` as its metadata."""
    table = table.unify_dictionaries().sort_by("timestamp").combine_chunks()
    first, sink = next(groups := _row_groups(table, group_rows)), pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, first.schema, compression="zstd", store_schema=False, write_page_checksum=True
    ) as writer:
        for group in chain([first], groups):
            writer.write_table(group)
        writer.add_key_value_metadata({key.decode(): text.decode() for key, text in labels.items()})
    return sink.getvalue()


def _row_groups(table: pa.Table, most_rows: int) -> Iterator[pa.Table]:
    if "probabilities" not in table.column_names:  # The rows of events are small.
        return iter([table])
    step = max(1, len(table) * _ROW_GROUP_VALUES // len(pc.list_flatten(table["probabilities"])))
    step = min(step, most_rows)
    # Arrow would write too large a dictionary into every row group, and then the text as well.
    features: Any = table["arm_features"].chunk(0)
    is_large = pa.types.is_dictionary(features.type) and features.dictionary.nbytes > _PAGE_BYTES
    if is_large:
        step = min(step, max(1, len(table) * _ROW_GROUP_TEXT_BYTES // plain_bytes(features)))
    groups: Iterator[pa.Table] = (table.slice(start, step) for start in range(0, len(table), step))
    return map(_with_plain_features, groups) if is_large else groups


def _with_plain_features(group: pa.Table) -> pa.Table:
    """The rows with `arm_features` as text, in chunks of about a page.

    Arrow ends a page only with a chunk or after 1,024 values, and a reader holds whole pages.
    """
    texts: Any = group["arm_features"].cast(pa.string())
    step = max(1, len(texts) * _PAGE_BYTES // texts.nbytes)
    chunks = [texts.chunk(0).slice(start, step) for start in range(0, len(texts), step)]
    place = group.schema.get_field_index("arm_features")
    return group.set_column(place, "arm_features", pa.chunked_array(chunks))
