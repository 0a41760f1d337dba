"""Turns stored decisions into rows of the log."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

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

    columns: dict[str, Any] = {
        "decision_id": [records.decision_id(experiment, token) for token in tokens],
        "timestamp": pa.array(closed_at - np.array(windows, np.int64), TIMESTAMP),
        "policy": from_slates([slate["policy"].pop("type") for slate in slates]),
        "version": versions,
        "key": pa.array([key or None for key in keys], pa.string()),
        "context": pa.array([context or b"{}" for context in contexts], pa.string()),
        "arms": eligible,
        "probabilities": pa.ListArray.from_arrays(
            eligible.offsets, pa.array(np.frombuffer(b"".join(vectors), "<f8"))
        ),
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
        **{
            name: pa.array([slate.get(name) for slate in slates], SCHEMA.field(name).type).take(
                slate_of_row
            )
            for name in ("model", "catalogue", "other_probability")
        },
    }
    return pa.table({name: columns[name] for name in SCHEMA.names})


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
