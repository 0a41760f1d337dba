"""The state of `auto` as bytes: its examples, how they were sampled, and the fit."""

import base64
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from propense.store.upgrades.fits import fit_of_format_2
from propense_policies import stored
from propense_policies.state.examples import ROW, ExampleSample, Thinning
from propense_policies.state.refitted import Fit, Refitted
from propense_policies.visits import Features, Item


def unpack_fit(packed: bytes) -> Fit:
    return fit_of_format_2(packed) if packed.startswith(b"[") else Fit(*stored.unpack(packed))


def pack_sample(state: Refitted) -> bytes:
    """All of the state but its examples and its fit."""
    return to_json([asdict(state.examples.thinning), state.pulls, state.now_s, state.corrections])


def unpack_sample(packed: bytes, state: Refitted) -> Refitted:
    """A copy of the state with what `pack_sample` packed, and no examples."""
    thinning, pulls, now_s, *more = from_json(packed)
    examples = ExampleSample(Thinning(**thinning))
    return replace(state, examples=examples, pulls=pulls, now_s=now_s, corrections=dict(*more))


def pack_changes(examples: ExampleSample, most_drops: int) -> dict[bytes, bytes]:
    """The examples that have changed, by id, and some of those dropped. The rest stay noted."""
    assert examples.changed is not None
    held = examples.changed & examples.place_of.keys()
    dropped = list(examples.changed - held)
    examples.changed = set(dropped[most_drops:])
    packed = {b"%x" % one: b"" for one in dropped[:most_drops]}
    rows = examples.rows.view(f"V{ROW.itemsize}")
    for one in held:
        place = examples.place_of[one]
        unit = filter(None, [examples.units.item(place)])
        described = [*examples.items[place], examples.contexts[place], *unit]
        packed[b"%x" % one] = rows[place].tobytes() + to_json(described, fallback=_as_text)
    return packed


def unpack_examples(packed: Mapping[bytes, bytes], state: Refitted) -> None:
    """Gives the state these examples, and from now on has it note those that change."""
    ids = np.array([int(one, 16) for one in packed], np.int64)
    rows = np.frombuffer(b"".join(value[: ROW.itemsize] for value in packed.values()), ROW)
    described = [from_json(value[ROW.itemsize :]) for value in packed.values()]
    items = [Item(arm, _with_vectors(features)) for arm, features, *_ in described]
    units = np.array([one[3] if len(one) > 3 else 0 for one in described], np.int64)
    state.examples.extend(ids, rows, [_with_vectors(one[2]) for one in described], items, units)
    state.examples.changed = set()


def _as_text(vector: np.ndarray) -> dict[str, str]:
    return {"float32": base64.b64encode(vector.astype("<f4").tobytes()).decode()}


def _with_vectors(stored: dict[str, Any]) -> Features:
    if dict in map(type, stored.values()):
        for name, value in stored.items():
            if isinstance(value, dict):
                stored[name] = np.frombuffer(base64.b64decode(value["float32"]), "<f4")
    return stored
