"""A further metric's value in each row: from Propense's own `metrics`, or from a plain column."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationError

from propense.domain.experiment import Metric
from propense.log.read.chunk import Chunk
from propense.log.values.distinct import Distinct, distinct
from propense.log.values.json_cells import parse_json
from propense_policies.arrays import Bounds, Floats

_EXPECTED_VALUES = 'expected an object from metric to number, such as {"complaint": 1}'
_EXPECTED_DEFINITIONS = "expected the metrics' definitions, as Propense logs them"
_DEFINITIONS = TypeAdapter(dict[str, Metric])


def definitions_in(cell: Any) -> dict[str, Any]:
    """The metrics that a row's `metric_definitions` has, each with its range and direction."""
    found = _object_in(cell, _EXPECTED_DEFINITIONS)
    try:
        return {
            name: (float(one["range"][0]), float(one["range"][1]), one.get("better") == "lower")
            for name, one in found.items()
        }
    except (KeyError, IndexError, TypeError, ValueError):
        raise ValueError(_EXPECTED_DEFINITIONS) from None


def guardrails_in(cell: Any) -> dict[str, Any]:
    """The definitions of those metrics in a row's `metric_definitions` that are guardrails."""
    try:
        found = _DEFINITIONS.validate_python(_object_in(cell, _EXPECTED_DEFINITIONS), strict=False)
    except ValidationError:
        raise ValueError(_EXPECTED_DEFINITIONS) from None
    return {name: one.model_dump() for name, one in found.items() if one.guardrail}


def read_metric(chunk: Chunk, name: str) -> dict[str, Any]:
    """A batch's fields for a metric in `metrics`. Rows that do not define it have been left out.

    Where none was reported it is 0, or the end of its range that is nearest to 0.
    """
    with chunk.checking("metrics") as column:
        values = reported_values(column, name)
    if "metric_definitions" not in chunk.columns:
        return {"metric": np.nan_to_num(values)}
    with chunk.checking("metric_definitions") as column:
        low, high, lower = _per_row(distinct(column).map(lambda c: definitions_in(c)[name])).T
    return {
        "metric": np.where(np.isnan(values), np.clip(0.0, low, high), values),
        "metric_low": low,
        "metric_high": high,
        "lower_is_better": bool(lower[-1]),
    }


def rows_measuring(rows: pa.Table, name: str, bounds: Bounds) -> pa.Table:
    """Those of the archiver's rows that were made while a metric had this range."""
    texts = rows["metric_definitions"].cast(pa.string())
    same = [t for t in texts.unique().to_pylist() if definitions_in(t).get(name, ())[:2] == bounds]
    return rows.filter(pc.is_in(texts, pa.array(same, pa.string())))


def reported_values(column: Any, name: str) -> Floats:
    """A metric in each cell of a `metrics` column, or NaN."""

    def value(cell: Any) -> float:
        found = _object_in(cell, _EXPECTED_VALUES).get(name)
        if found is None:
            return math.nan
        if not isinstance(found, int | float) or not abs(found) < 1e300:
            raise ValueError(_EXPECTED_VALUES)
        return float(found)

    return np.asarray(_per_row(distinct(column).map(value)))


def _object_in(cell: Any, advice: str) -> dict[str, Any]:
    found = parse_json(cell.strip() or None) if isinstance(cell, str) else cell
    if found is not None and not isinstance(found, dict):
        raise ValueError(advice)
    return found or {}


def _per_row(cells: Distinct[Any]) -> Any:
    return np.array(cells.values, float)[cells.index]
