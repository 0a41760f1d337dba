"""Turns decisions and their outcomes into rows of the log."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa

from propense.domain.decision import Decision, Doubles, Offer, Outcome
from propense.log.format import COLUMNS, SCHEMA


def to_table(
    decisions: Sequence[Decision], outcomes: Sequence[Outcome], offers: Mapping[bytes, Offer]
) -> pa.Table:
    """A row for each decision. The text of the offers, which repeats, is dictionary-encoded."""
    places = {digest: place for place, digest in enumerate(offers)}
    offer_of = pa.array([places[decision.offer] for decision in decisions], pa.int32())
    columns = _columns(Decision, decisions) | _columns(Outcome, outcomes)
    for name, column in _columns(Offer, list(offers.values())).items():
        columns[name] = _encoded(column).take(offer_of)
    return pa.table({name: columns[name] for name in SCHEMA.names})


def _columns(kind: Any, rows: Sequence[Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for name, hint in COLUMNS[kind].items():
        values = list(map(attrgetter(name), rows))
        if hint == Doubles:
            offsets = pa.array(np.cumsum([0, *map(len, values)]) // 8, pa.int32())
            doubles = pa.array(np.frombuffer(b"".join(values), "<f8"))
            columns[name] = pa.ListArray.from_arrays(offsets, doubles)
        else:
            columns[name] = pa.array(values, SCHEMA.field(name).type)
    return columns


def _encoded(column: Any) -> Any:
    if isinstance(column, pa.ListArray):
        return pa.ListArray.from_arrays(column.offsets, _encoded(column.flatten()))
    return column.dictionary_encode() if column.type == pa.string() else column
