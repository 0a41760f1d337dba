"""Gives each draw of a sticky unit the outcome of its whole stay.

A first pass adds up the repeats, by their `draw_id`. A repeat from before format 3 has none, and
belongs to the latest draw of its unit. Only the repeats that earned something are kept in memory.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from propense.log.read.batch import NO_UNIT, Batch, Hashes
from propense.log.read.hashes import hash_ids
from propense.log.read.query import OF_STAYS, Query
from propense.log.read.reading import LogReader, NoDecisionsError
from propense_policies.arrays import Bounds, Floats

FIELDS = frozenset({"decision_id", "timestamp", "unit", "slot", "reward_low", "reward_high"})

_ODD = np.uint64(0x9E3779B97F4A7C15)
_VISIT = np.dtype([("unit", "<u8"), ("time", "<i8")])


@dataclass(frozen=True)
class Repeats:
    """What the repeats in a log add to each slot of each draw."""

    rows: int
    inferred: int  # those that do not name their draw
    keys: Hashes  # sorted, of the draws' slots
    sums: Floats  # for each key, of the reward and of any metric, or NaN if none was reported

    @classmethod
    def of(cls, reader: LogReader, query: Query) -> Self:
        """The repeats of the draws that this query selects."""
        query = replace(query, fields=FIELDS, own_fields=OF_STAYS, probability_columns=())
        query, rows, inferred = replace(query, to_teach=False), 0, 0
        keys, sums = [np.zeros(0, np.uint64)], [np.zeros((2, 0))]
        visits, of_visits = [np.zeros(0, _VISIT)], [np.zeros((2, 0))]
        for batch in _batches(reader, replace(query, repeats=True)):
            added, is_named = _added(batch), _has_draw_id(batch)
            rows, inferred = rows + len(batch), inferred + int((~is_named).sum())
            earns = ~np.isnan(added).all(axis=0)
            if batch.draw_id is not None:
                keys.append(_id_keys(batch, batch.draw_id.fill_null(""))[earns & is_named])
                sums.append(added[:, earns & is_named])
            if (found := _visits(batch)) is not None:
                is_wanted = earns & ~is_named & (batch.unit != NO_UNIT)
                visits.append(found[is_wanted])
                of_visits.append(added[:, is_wanted])
        if len(unnamed := np.concatenate(visits)):
            draws, has_draw = _latest_draws(unnamed, _batches(reader, query))
            keys.append(_visit_keys(draws[has_draw]))
            sums.append(np.hstack(of_visits)[:, has_draw])
        distinct, key_of = np.unique(np.concatenate(keys), return_inverse=True)
        return cls(
            rows, inferred, distinct, np.array([_sums(key_of, one) for one in np.hstack(sums)])
        )

    def join(self, batch: Batch, rewards: Bounds, metrics: Bounds) -> Batch:
        """A batch of draws with their stays' outcomes. These bounds hold where it states none.

        It must have been read with FIELDS and OF_STAYS.
        """
        parts = [_added(batch)]
        if batch.decision_id is not None:
            parts.append(self._at(_id_keys(batch, batch.decision_id)))
        if self.inferred and (visits := _visits(batch)) is not None:
            parts.append(self._at(_visit_keys(visits)))
        totals = np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))
        raw, reward = _outcomes(batch, "reward", totals[0], rewards)
        metric = None if batch.metric is None else _outcomes(batch, "metric", totals[1], metrics)[1]
        excess = raw - reward
        joined = replace(
            batch, reward=reward, metric=metric, excess=excess if excess.any() else None
        )
        return replace(joined, adds_reward=None, adds_metric=None)

    def _at(self, keys: Hashes) -> Floats:
        if not len(self.keys):
            return np.full((2, len(keys)), np.nan)
        places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys[places] == keys, self.sums[:, places], np.nan)


def with_stays(reader: LogReader, query: Query) -> Iterator[Batch]:
    """Reads a log again, with each draw's whole stay if the last read left out any repeats."""
    if not reader.left_out.get("repeat"):
        return reader.read(query, lambda fraction: None)
    repeats, unbounded = Repeats.of(reader, query), (-math.inf, math.inf)
    query = replace(query, fields=query.fields | FIELDS, own_fields=OF_STAYS)
    batches = reader.read(query, lambda fraction: None)
    return (repeats.join(batch, unbounded, unbounded) for batch in batches)


def _batches(reader: LogReader, query: Query) -> Iterator[Batch]:
    with suppress(NoDecisionsError):
        yield from reader.read(query, lambda fraction: None)


def _added(batch: Batch) -> Floats:
    nothing = np.full(len(batch), np.nan)
    return np.array(
        [batch.adds_reward, nothing if batch.adds_metric is None else batch.adds_metric]
    )


def _has_draw_id(batch: Batch) -> Any:
    if batch.draw_id is None:
        return np.zeros(len(batch), bool)
    return np.asarray(batch.draw_id.is_valid())


def _sums(key_of: Any, values: Floats) -> Floats:
    is_reported = np.bincount(key_of, ~np.isnan(values)) > 0
    return np.where(is_reported, np.bincount(key_of, np.nan_to_num(values)), np.nan)


def _outcomes(batch: Batch, name: str, totals: Floats, bounds: Bounds) -> tuple[Floats, Floats]:
    """The stays' rewards or metric, before and after they are held to their range."""
    raw = np.where(np.isnan(totals), getattr(batch, name), totals)
    low, high = (getattr(batch, f"{name}_{end}") for end in ("low", "high"))
    held = raw.clip(*(bounds if low is None or high is None else (low, high)))
    # Changes that cancel leave a trace of rounding, which is no clipping.
    return np.where(np.isclose(raw, held, rtol=1e-9, atol=1e-9), held, raw), held


def _slot_hashes(batch: Batch) -> Hashes:
    if batch.slot is None:
        return np.zeros(len(batch), np.uint64)
    slots = batch.slot.values
    hashes = hash_ids(pa.array([slot or "-" for slot in slots])) * np.array(list(map(bool, slots)))
    return np.asarray((hashes * _ODD)[batch.slot.index], np.uint64)


def _id_keys(batch: Batch, ids: Any) -> Hashes:
    return hash_ids(ids) ^ _slot_hashes(batch)


def _visits(batch: Batch) -> Any:
    """Each row's unit in its slot, and its time. None if the batch lacks either."""
    units = batch.unit
    if batch.unit_id is not None:
        units = hash_ids(batch.unit_id.fill_null("-"))
    if units is None or batch.timestamp is None:
        return None
    visits = np.zeros(len(batch), _VISIT)
    visits["unit"], visits["time"] = units ^ _slot_hashes(batch), batch.timestamp
    return visits


def _visit_keys(visits: Any) -> Hashes:
    return np.asarray(visits["unit"] + visits["time"].astype(np.uint64) * _ODD)


def _latest_draws(repeats: Any, batches: Iterator[Batch]) -> tuple[Any, Any]:
    """For each repeat, the latest draw of its unit before it, and whether there was one."""
    units, found = np.unique(repeats["unit"]), [np.zeros(1, _VISIT)]
    for batch in batches:
        if (visits := _visits(batch)) is not None:
            places = np.minimum(units.searchsorted(visits["unit"]), len(units) - 1)
            found.append(visits[units[places] == visits["unit"]])
    draws = np.sort(np.concatenate(found))
    latest = draws[draws.searchsorted(repeats, "right") - 1]
    return latest, latest["unit"] == repeats["unit"]
