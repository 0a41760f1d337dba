"""Batches, which the reader yields: validated rows of one file and one experiment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from pydantic_core import to_json

from propense.log.values.distinct import Distinct

MAX_ROWS = 65_536
# Wide rows come in smaller batches, since text takes ten times the room once it is parsed.
MAX_BYTES = 16_000_000

# A JSON object for each row.
Documents: TypeAlias = Distinct[dict[str, Any]]
Hashes: TypeAlias = NDArray[np.uint64]
NO_UNIT = 0

# What a field holds for a count of rows that lack it, when they are joined with rows that have it.
_FILLERS: dict[str, Callable[[int], Any]] = {
    "weight": np.ones,
    "catalogue": lambda count: Documents([{}], np.zeros(count, np.int64)),
    "other_probability": np.zeros,
    "signals": lambda count: pa.array([""] * count),
    "shelf_source": lambda count: Documents([{}], np.zeros(count, np.int64)),
    "catalogue_revision": lambda count: np.zeros(count, np.int64),
    "unit": lambda count: np.zeros(count, np.uint64),
    "drawn_by": lambda count: np.zeros(count, np.int8),
    "excess": np.zeros,
    "prior": np.zeros,
    "entry_prior": np.zeros,
    "caps": lambda count: Documents([{}], np.zeros(count, np.int64)),
    "slot": lambda count: Distinct([None], np.zeros(count, np.int64)),
}


@dataclass(frozen=True)
class Trial:
    """The champion and the challenger that served a log, as specs with any model's digest."""

    champion: str
    challenger: str
    last_version: int  # of the experiment, in the newest row
    first_version: int = field(default=0, compare=False)
    # As of the newest row: the method if one was chosen, and each guardrail's definition.
    method: str | None = field(default=None, compare=False)
    guardrails: dict[str, Any] = field(default_factory=dict, compare=False)

    def sentence(self) -> str:
        return (
            f"The challenger is {self.challenger} and the champion is {self.champion}, "
            f"up to version {self.last_version}."
        )


@dataclass(frozen=True)
class Batch:
    """Between 1 and MAX_ROWS decisions. Treat the arrays as read-only.

    An optional field is None unless the query asked for it and the file has it. `arm` and `arms`
    each have their own dictionary, which has no repeats but may hold ids that no row uses.
    """

    source: str
    # As a user would find them: the line of a text file, the 1-based row of a Parquet file.
    rows: NDArray[np.int64]
    experiment: str | None
    arm: pa.DictionaryArray[Any, Any]
    propensity: NDArray[np.float64]
    reward: NDArray[np.float64]
    # list<dictionary<int32, string>>, with offsets from 0.
    arms: pa.ListArray[Any] | None = None
    arm_position: NDArray[np.int64] | None = None
    # list<float64>, with the offsets of `arms`.
    probabilities: pa.ListArray[Any] | None = None
    # Microseconds since 1970, UTC.
    timestamp: NDArray[np.int64] | None = None
    decision_id: pa.StringArray | None = None
    reward_low: NDArray[np.float64] | None = None
    reward_high: NDArray[np.float64] | None = None
    # The metric that the query names, with its range and its direction if the log has them.
    metric: NDArray[np.float64] | None = None
    metric_low: NDArray[np.float64] | None = None
    metric_high: NDArray[np.float64] | None = None
    lower_is_better: bool = False
    # The hash of each row's unit, or NO_UNIT. None if no row has one.
    unit: Hashes | None = None
    unit_id: pa.StringArray | None = None  # instead, for teaching
    # For a query of the holdout: whether the row is of it, and the experiment's version.
    held_out: NDArray[np.bool_] | None = None
    version: NDArray[np.float64] | None = None
    holdout_share: NDArray[np.float64] | None = None  # NaN where there was no holdout
    drawn_by: NDArray[np.int8] | None = None  # a place in SIDES
    excess: NDArray[np.float64] | None = None  # that clipping took off the reward, if it took any
    # What each row's unit had been worth, as in a Decision, with 0 for nothing. None if none had.
    prior: NDArray[np.float64] | None = None
    entry_prior: NDArray[np.float64] | None = None
    caps: Documents | None = None  # the share of each capped arm
    is_sticky: bool = False  # whether any row was made while units kept their arms
    # For joining stays: a repeat's draw, and what each row adds to its stay, or NaN for nothing.
    draw_id: pa.StringArray | None = None
    adds_reward: NDArray[np.float64] | None = None
    adds_metric: NDArray[np.float64] | None = None
    # Flat fields: text, finite numbers, booleans, tags and vectors.
    context: Documents | None = None
    # Objects from an arm's id to its flat features.
    arm_features: Documents | None = None
    # For a row that lists only some of its arms: all of them with their features, and the
    # probability of each that is not listed. Listed arms of probability 0 were excluded.
    catalogue: Documents | None = None
    other_probability: NDArray[np.float64] | None = None
    # For a row whose arms were a live catalogue's candidates: their signals, or else ""; the
    # catalogue's `name` and the folder of the `logs`, or else nothing; and its revision.
    signals: pa.StringArray | None = None
    shelf_source: Documents | None = None
    catalogue_revision: NDArray[np.int64] | None = None
    floor: NDArray[np.float64] | None = None
    # Each row's slot, which its context has too. log/read/pages.py fills in one of the other two: a
    # rising number that a decision's rows share, or how many slots stood above the row's.
    slot: Distinct[str | None] | None = None
    decision: NDArray[np.int64] | None = None
    rank: NDArray[np.int64] | None = None
    # How many decisions a row stands for. DSJSON always has it, and so has a holdout, in which
    # a row that was never shown stands for none.
    weight: NDArray[np.float64] | None = None
    probability_columns: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    # Of these rows and all before them, if the query asked for those with a challenger.
    trial: Trial | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: ArrayLike) -> Self:
        """The rows at these positions, or where this mask is true. The result may be empty."""
        chosen = np.asarray(indices)
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        taken: dict[str, Any] = {
            name: value.take(positions)
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray | pa.Array | Distinct)
        }
        columns = {name: values[positions] for name, values in self.probability_columns.items()}
        return replace(self, **taken, probability_columns=columns)


def runs(order: NDArray[np.int64], labels: NDArray[Any]) -> list[NDArray[np.int64]]:
    """Splits row positions wherever the label of the rows changes."""
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def join_batches(pieces: Sequence[Batch]) -> Batch:
    """The rows of these batches as one, less any field that some lack and that has no filler."""
    fields = {}
    for name in vars(pieces[0]):
        parts = [vars(piece)[name] for piece in pieces]
        if name in _FILLERS and any(part is not None for part in parts):
            fill = _FILLERS[name]
            parts = [fill(len(p)) if vars(p)[name] is None else vars(p)[name] for p in pieces]
        fields[name] = _join(parts)
    return Batch(**fields)


def _join(parts: list[Any]) -> Any:
    if any(part is None for part in parts):
        return None
    match parts[0]:
        case np.ndarray():
            return np.concatenate(parts)
        case pa.Array():
            return pa.concat_arrays(parts)
        case Distinct():
            return _join_documents(parts)
        case dict():
            return {name: _join([part.get(name) for part in parts]) for name in parts[0]}
    return parts[0]


def _join_documents(parts: Sequence[Documents]) -> Documents:
    """Joins them with one entry for equal objects, since callers work once for each entry."""
    entries: dict[bytes, tuple[int, dict[str, Any]]] = {}
    indices = []
    for part in parts:
        codes = [
            entries.setdefault(to_json(value, fallback=str), (len(entries), value))[0]
            for value in part.values
        ]
        indices.append(np.array(codes, dtype=np.int64)[part.index])
    return Documents([value for _, value in entries.values()], np.concatenate(indices))
