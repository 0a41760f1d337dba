"""The log's table of events and merges. docs/log-format.md describes it for users."""

from collections.abc import Sequence

import pyarrow as pa

from propense.domain.events import Queued
from propense.log.format import TIMESTAMP

_COLUMNS: dict[str, pa.DataType] = {
    "timestamp": TIMESTAMP,
    "received_at": TIMESTAMP,
    "unit": pa.string(),
    "name": pa.string(),
    "value": pa.float64(),
    **dict.fromkeys(("item", "id", "also", "experiments"), pa.string()),
}
SCHEMA = pa.schema(_COLUMNS)


def events_table(lines: Sequence[Queued]) -> pa.Table:
    def row(line: Queued) -> tuple[object, ...]:
        item, also = (line.item, None) if line.kind == "event" else (None, line.item)
        times = line.time_us, line.received_us
        return *times, line.unit, line.name, line.value, item, line.id, also, line.scope or None

    return pa.table(list(map(list, zip(*map(row, lines), strict=True))), schema=SCHEMA)
