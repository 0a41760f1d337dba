"""The linear model as bytes: a common part, and a part for each arm.

A part is a line of JSON and then little-endian doubles. Symmetric matrices store one triangle.
A common part from release 0.1 has no `scales` in its JSON, and instead starts with the moments of
each encoder's numbers.
"""

import base64
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import Floats
from propense_policies.features.encoder import SAMPLED, Encoder
from propense_policies.features.scale import Scale
from propense_policies.state.linear.model import ArmSums, LinearModel

# Sightings of a number before a scale from release 0.1 is judged against a sample.
_SIGHTINGS_TO_RESCALE = 100


def _pack(header: object, *arrays: Floats) -> bytes:
    doubles = np.concatenate([array.ravel() for array in arrays]).astype("<f8")
    return (
        json.dumps([header, [array.size for array in arrays]]).encode() + b"\n" + doubles.tobytes()
    )


def _unpack(packed: bytes) -> tuple[Any, list[Floats]]:
    line, doubles = packed.split(b"\n", 1)
    header, sizes = json.loads(line)
    return header, np.split(np.frombuffer(doubles, "<f8").copy(), np.cumsum(sizes)[:-1])


@lru_cache(maxsize=16)
def _upper(size: int) -> NDArray[np.bool_]:
    return np.triu(np.ones((size, size), dtype=bool))


def _symmetric(triangle: Floats, size: int) -> Floats:
    matrix = np.zeros((size, size))
    matrix[_upper(size)] = matrix.T[_upper(size)] = triangle
    return matrix


def pack_arm(sums: ArmSums) -> bytes:
    return _pack(sums.squares, sums.gram[_upper(len(sums.gram))], sums.moment, sums.features)


def unpack_arm(packed: bytes) -> ArmSums:
    squares, (triangle, moment, features) = _unpack(packed)
    return ArmSums(_symmetric(triangle, len(moment)), moment, features, squares, saved=True)


def pack_common(model: LinearModel) -> bytes:
    """All but the arms' sums. Values that wait for a slot are left out, and wait again."""
    encoders, shared = (model.context, model.features), model.shared
    used = np.flatnonzero(shared.gram.diagonal())
    header = {
        "as_of_us": round(model.now_s * 1e6),
        "arms": list(model.arms),
        "encoders": [[encoder.keys, encoder.rows_since_halving] for encoder in encoders],
        "scales": list(map(_pack_scales, encoders)),
        "shared": used.tolist(),
    }
    return _pack(
        header,
        shared.serials.astype(np.float64),
        shared.gram[np.ix_(used, used)][_upper(len(used))],
        shared.moment[used],
    )


def _pack_scales(encoder: Encoder) -> list[Any]:
    arrays = encoder.sightings, encoder.scales, encoder.samples[encoder.is_number]
    return [encoder.fields_left_out(), base64.b64encode(_pack(None, *arrays)).decode()]


def _encoder(
    capacity: int, listed: list[Any], moments: Floats, scales: list[Any] | None
) -> Encoder:
    keys = [tuple(key) for key in listed[0]]
    encoder = Encoder(capacity, keys, rows_since_halving=listed[1])
    encoder.samples, is_number = np.full((len(keys), SAMPLED), np.nan), encoder.is_number
    if scales:
        sightings, parts, samples = _unpack(base64.b64decode(scales[1]))[1]
        encoder.sightings, encoder.scales = sightings.reshape(3, -1), parts.reshape(-1, len(keys))
        encoder.samples[is_number], encoder.left_out = samples.reshape(-1, SAMPLED), set(scales[0])
        return encoder
    recent, count, mean, squares = moments.reshape(4, -1)
    deviation = np.sqrt(squares / np.maximum(count, 1))
    varies = deviation > 1e-12 * np.abs(mean)
    factor = np.where(is_number, varies / np.where(varies, deviation, 1.0), 1.0)
    encoder.scales = np.array(np.broadcast_arrays(*Scale(origin=mean * is_number, factor=factor)))
    encoder.sightings = np.array(np.broadcast_arrays(recent, 0.0, _SIGHTINGS_TO_RESCALE))
    return encoder


def unpack_common(
    packed: bytes, arms: Mapping[str, ArmSums], model: LinearModel, has_all: bool = True
) -> LinearModel:
    """Fills an empty model from the common part, and with those of `arms` that the part lists."""
    header, (*moments, serials, triangle, moment) = _unpack(packed)
    model.arms = {arm: arms[arm] for arm in header["arms"] if has_all or arm in arms}
    model.now_s = header["as_of_us"] / 1e6
    capacities = model.context.capacity, model.features.capacity
    scales = header.get("scales", [None, None])
    model.context, model.features = map(
        _encoder, capacities, header["encoders"], moments or [np.zeros(0)] * 2, scales
    )
    used = np.array(header["shared"], dtype=np.int64)
    shape = len(model.features.keys), len(model.context.keys) - 1
    model.shared.serials = serials.astype(np.int64).reshape(shape)
    model.shared.gram[np.ix_(used, used)] = _symmetric(triangle, len(used))
    model.shared.moment[used] = moment
    model.fit_slots()
    return model
