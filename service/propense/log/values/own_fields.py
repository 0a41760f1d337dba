"""Reads the columns that say how the rows of Propense's own log belong together.

Each may be empty in any row, as it is in a row from before its format.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from propense.domain.decision import SIDES
from propense.domain.experiment import Cap
from propense.log.read.chunk import Chunk
from propense.log.read.query import Query
from propense.log.values.distinct import distinct
from propense.log.values.ids import has_id, optional_ids
from propense.log.values.metrics import reported_values
from propense.log.values.numbers import NumberReader
from propense.log.values.refusals import relocating, require
from propense_policies.arrays import Floats

_EXPECTED_NUMBER = "expected a finite number, or nothing"
_CAPS = TypeAdapter(dict[str, Cap])
_FALSE = ("false", "0", "0.0")


def read_own_fields(
    chunk: Chunk, query: Query, numbers: NumberReader, read: dict[str, Any]
) -> dict[str, Any]:
    """The fields of a batch that follow from those columns, and from the fields already `read`."""

    def optional(field: str) -> Floats:
        return _optional_numbers(chunk, field, numbers)

    fields: dict[str, Any] = {}
    raw = read["reward"]
    if "raw_reward" in chunk.columns:
        raw = np.where(np.isnan(logged := optional("raw_reward")), raw, logged)
        fields["excess"] = excess if (excess := raw - read["reward"]).any() else None
    if "drawn_by" in chunk.columns and query.challenged:
        with chunk.checking("drawn_by") as column:
            sides = distinct(column).map(_side)
        fields["drawn_by"] = np.array(sides.values, np.int8)[sides.index]
    if "sticky_s" in chunk.columns:
        fields["is_sticky"] = bool((optional("sticky_s") > 0).any())
    if "holdout_share" in chunk.columns and query.holdout:
        fields["holdout_share"] = optional("holdout_share")
    for name in ("prior", "entry_prior"):
        if name in chunk.columns and chunk.columns[name].null_count < len(chunk.rows):
            fields[name] = priors if (priors := np.nan_to_num(optional(name))).any() else None
    if "caps" in chunk.columns and chunk.columns["caps"].null_count < len(chunk.rows):
        with chunk.checking("caps") as column:
            fields["caps"] = caps if any((caps := distinct(column).map(_shares)).values) else None
    if "draw_id" in chunk.columns and query.repeats:
        with chunk.checking("draw_id") as column:
            fields["draw_id"] = optional_ids(column, untyped=chunk.untyped)
    if "stay_reward" in query.own_fields:
        own, to_stay = np.where(_is_rewarded(chunk), raw, np.nan), optional("stay_reward")
        fields["adds_reward"] = np.where(np.isnan(to_stay), own, to_stay)
        if "metric" in read:
            fields["adds_metric"] = _metric_added(chunk, query, read)
    return fields


def _optional_numbers(chunk: Chunk, field: str, numbers: NumberReader) -> Floats:
    """A column's numbers, with NaN for each that is missing."""
    values = np.full(len(chunk.rows), np.nan)
    if field not in chunk.columns:
        return values
    with chunk.checking(field) as column:
        if column.type == pa.float64():
            values = column.to_numpy(zero_copy_only=False)
        elif len(rows := np.flatnonzero(has_id(column, untyped=chunk.untyped))):
            with relocating(rows.item):
                values[rows] = numbers.read(field, column.take(rows), _EXPECTED_NUMBER)
        require(~np.isinf(values), _EXPECTED_NUMBER)
    return values


def _shares(cell: Any) -> dict[str, float]:
    if not isinstance(cell, str) or not cell.strip():
        return {}
    return {arm: cap.share for arm, cap in _CAPS.validate_json(cell).items() if cap.share}


def _side(cell: Any) -> int:
    side = "" if cell is None else str(cell).strip().casefold()
    if side not in ("champion", "challenger", "", "nan"):
        raise ValueError("expected champion, challenger or nothing")
    return SIDES.index(side) if side in SIDES else 0


def _is_rewarded(chunk: Chunk) -> Any:
    if "rewarded" not in chunk.columns:
        return True
    cells = distinct(chunk.columns["rewarded"])
    return np.array([str(cell).strip().casefold() not in _FALSE for cell in cells.values])[
        cells.index
    ]


def _metric_added(chunk: Chunk, query: Query, read: dict[str, Any]) -> Floats:
    if "metrics" not in chunk.columns or not query.metric:
        return np.asarray(read["metric"])
    own = reported_values(chunk.columns["metrics"], query.metric)
    if "stay_metrics" not in chunk.columns:
        return own
    with chunk.checking("stay_metrics") as column:
        to_stay, is_in_stay = reported_values(column, query.metric), has_id(column, untyped=True)
    if not query.repeats:  # If nothing was reported, a draw adds the metric's default.
        to_stay = np.where(np.isnan(to_stay), read["metric"], to_stay)
    return np.where(is_in_stay, to_stay, own)
