"""Turns stored decisions into rows of the log."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from propense.log.format import SCHEMA, TIMESTAMP
from propense.store import records
from propense.store.closed import Closed


def to_table(experiment: str, closed: Closed) -> pa.Table:
    tokens, stored, rewards = zip(*closed.decisions, strict=True)
    heads, slate_fields, keys, contexts, _, vectors = zip(*stored, strict=True)
    versions, propensities, lows, highs, defaults, windows, arms = zip(*heads, strict=True)

    positions = {field: position for position, field in enumerate(closed.slates)}
    slate_of_row = np.array([positions[field] for field in slate_fields], dtype=np.int32)
    slates = [json.loads(document) for document in closed.slates.values()]

    def from_slates(values: Sequence[str | None]) -> "pa.Array[Any]":
        return pa.array(values, pa.string()).dictionary_encode().take(slate_of_row)

    slate_arms: Any = pa.array([slate["arms"] for slate in slates], pa.list_(pa.string()))
    eligible = pa.ListArray.from_arrays(
        slate_arms.offsets, slate_arms.flatten().dictionary_encode()
    ).take(slate_of_row)
    closed_at = np.array([records.closes_at_us(token) for token in tokens])
    challengers = [slate.get("challenger") for slate in slates]
    challenged = np.array([one is not None for one in challengers])[slate_of_row]
    probabilities, champion_odds, challenger_odds = _split_odds(vectors, challenged)

    columns: dict[str, Any] = {
        "decision_id": [records.decision_id(experiment, token) for token in tokens],
        "timestamp": pa.array(closed_at - np.array(windows, np.int64), TIMESTAMP),
        "policy": from_slates([slate["policy"].pop("type") for slate in slates]),
        "version": versions,
        "key": pa.array([key or None for key in keys], pa.string()),
        "context": pa.array([context or b"{}" for context in contexts], pa.string()),
        "arms": eligible,
        "probabilities": pa.ListArray.from_arrays(eligible.offsets, probabilities),
        "arm": arms,
        "propensity": propensities,
        "reward": [d if r is None else r for r, d in zip(rewards, defaults, strict=True)],
        "rewarded": [reward is not None for reward in rewards],
        "arm_features": from_slates([_json(slate["arm_features"]) for slate in slates]),
        "policy_parameters": from_slates([_json(slate["policy"]) for slate in slates]),
        "floor": np.array([slate["floor"] for slate in slates], dtype=float)[slate_of_row],
        "reward_low": lows,
        "reward_high": highs,
        "closed_at": pa.array(closed_at, TIMESTAMP),
        "challenger": from_slates([one and _json(one["policy"]) for one in challengers]),
        "challenger_share": pa.array(
            [one and one["share"] for one in challengers], pa.float64()
        ).take(slate_of_row),
        "champion_propensity": champion_odds,
        "challenger_propensity": challenger_odds,
    }
    for name in ("model", "challenger_model", "catalogue", "other_probability"):
        values = pa.array([slate.get(name) for slate in slates], SCHEMA.field(name).type)
        columns[name] = values.take(slate_of_row)
    return pa.table({name: columns[name] for name in SCHEMA.names})


def _split_odds(vectors: Sequence[bytes], challenged: NDArray[np.bool_]) -> list[Any]:
    """The arms' probabilities, and the two that follow them in a record under a challenger."""
    flat = np.frombuffer(b"".join(vectors), "<f8")
    ends = np.cumsum([len(vector) // 8 for vector in vectors])
    places = ends[challenged]
    of_arms = np.delete(flat, np.concatenate([places - 2, places - 1]))
    own = (pa.array(flat[np.maximum(ends - back, 0)], mask=~challenged) for back in (2, 1))
    return [pa.array(of_arms), *own]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
