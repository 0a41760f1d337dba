"""The state of `auto` as bytes: its examples, how they were sampled, and the fit.

A fit is a line of JSON and then little-endian doubles. The JSON lists its objects, each after
those that it refers to, by the names of their classes and fields. Those names are the format.
"""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
from pydantic_core import from_json, to_json

from propense_policies.features import factors, vectors
from propense_policies.state.auto.blocks import BlockSpec, FittedBlock
from propense_policies.state.auto.examples import ROW, ExampleSample, Thinning
from propense_policies.state.auto.findings import BestArm, Findings
from propense_policies.state.auto.fitted import FittedModel, JointCovariance
from propense_policies.state.auto.model import AutoModel, Fit
from propense_policies.visits import Features, Item

_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(factors.Constant, factors.Levels, factors.Rank, factors.Parabola),
        *(factors.Steps, factors.Pair),
        *(vectors.Vector, vectors.Ranks, vectors.Components, vectors.Clusters),
        *(BlockSpec, FittedBlock, JointCovariance, FittedModel, BestArm, Findings),
    )
}


def pack_fit(fit: Fit) -> bytes:
    objects: list[Any] = []
    arrays = [np.zeros(0)]
    places: dict[int, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, dict):
            return {"dict": value}
        if not (isinstance(value, np.ndarray) or type(value).__name__ in _CLASSES):
            return value
        if id(value) not in places:
            if isinstance(value, np.ndarray):
                arrays.append(value.ravel())
                objects.append(["array", value.shape])
            else:
                by_name = {one.name: plain(getattr(value, one.name)) for one in fields(value)}
                objects.append([type(value).__name__, by_name])
            places[id(value)] = len(objects) - 1
        return {"object": places[id(value)]}

    return to_json([plain(fit), objects]) + b"\n" + np.concatenate(arrays).astype("<f8").tobytes()


def unpack_fit(packed: bytes) -> Fit:
    line, _, rest = packed.partition(b"\n")
    doubles, (top, listed) = np.frombuffer(rest, "<f8"), json.loads(line)
    objects: list[Any] = []

    def whole(value: Any) -> Any:
        if isinstance(value, dict):
            return value["dict"] if "dict" in value else objects[value["object"]]
        return list(map(whole, value)) if isinstance(value, list) else value

    for kind, content in listed:
        if kind == "array":
            own, doubles = np.split(doubles, [int(np.prod(content))])
            objects.append(own.reshape(content))
        else:
            objects.append(_CLASSES[kind](**{name: whole(v) for name, v in content.items()}))
    model, findings, (low, high), *rest = whole(top)
    return Fit(model, findings, (low, high), *rest)


def mentioned_in(fit: Fit, values: Iterable[str | float]) -> set[str | float]:
    """Those of the values that a stored fit would hold."""
    line = pack_fit(fit).partition(b"\n")[0]
    return {value for value in values if to_json(value).strip(b'"') in line}


def pack_sample(model: AutoModel) -> bytes:
    """All of the state but its examples and its fit."""
    return to_json([asdict(model.examples.thinning), model.pulls, model.now_s])


def unpack_sample(packed: bytes, model: AutoModel) -> AutoModel:
    """A copy of the model with that state and no examples."""
    thinning, pulls, now_s = from_json(packed)
    examples = ExampleSample(Thinning(**thinning))
    return replace(model, examples=examples, pulls=pulls, now_s=now_s)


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


def unpack_examples(packed: Mapping[bytes, bytes], model: AutoModel) -> None:
    """Gives the model these examples, and from now on has it note those that change."""
    ids = np.array([int(one, 16) for one in packed], np.int64)
    rows = np.frombuffer(b"".join(value[: ROW.itemsize] for value in packed.values()), ROW)
    described = [from_json(value[ROW.itemsize :]) for value in packed.values()]
    items = [Item(arm, _with_vectors(features)) for arm, features, *_ in described]
    units = np.array([one[3] if len(one) > 3 else 0 for one in described], np.int64)
    model.examples.extend(ids, rows, [_with_vectors(one[2]) for one in described], items, units)
    model.examples.changed = set()


def _as_text(vector: np.ndarray) -> dict[str, str]:
    return {"float32": base64.b64encode(vector.astype("<f4").tobytes()).decode()}


def _with_vectors(stored: dict[str, Any]) -> Features:
    if dict in map(type, stored.values()):
        for name, value in stored.items():
            if isinstance(value, dict):
                stored[name] = np.frombuffer(base64.b64decode(value["float32"]), "<f4")
    return stored
