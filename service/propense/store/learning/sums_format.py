"""The sums of the ridge model as bytes: a common part, and a part for each arm.

A part is a line of JSON and then little-endian doubles. Symmetric matrices store one triangle.
A common part from release 0.1 has no `scales` in its JSON, and instead starts with the moments of
each vocabulary's numbers.
"""

import base64
import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import Floats
from propense_policies.features.growing import SAMPLED, GrowingVocabulary
from propense_policies.features.scale import Scale
from propense_policies.reward_models.ridge.sums import ArmSums, RidgeSums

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


def pack_common(sums: RidgeSums, now_s: float) -> bytes:
    """All but the arms' sums. Values that wait for a slot are left out, and wait again."""
    vocabularies, shared = (sums.context, sums.features), sums.shared
    used = np.flatnonzero(shared.gram.diagonal())
    header = {
        "as_of_us": round(now_s * 1e6),
        "arms": list(sums.arms),
        "encoders": [
            [vocabulary.keys, vocabulary.rows_since_halving] for vocabulary in vocabularies
        ],
        "scales": list(map(_pack_scales, vocabularies)),
        "shared": used.tolist(),
    }
    return _pack(
        header,
        shared.serials.astype(np.float64),
        shared.gram[np.ix_(used, used)][_upper(len(used))],
        shared.moment[used],
    )


def _pack_scales(vocabulary: GrowingVocabulary) -> list[Any]:
    arrays = vocabulary.sightings, vocabulary.scales, vocabulary.samples[vocabulary.is_number]
    return [vocabulary.fields_left_out(), base64.b64encode(_pack(None, *arrays)).decode()]


def _vocabulary(
    capacity: int, listed: list[Any], moments: Floats, scales: list[Any] | None
) -> GrowingVocabulary:
    keys = [tuple(key) for key in listed[0]]
    vocabulary = GrowingVocabulary(capacity, keys, rows_since_halving=listed[1])
    vocabulary.samples, is_number = np.full((len(keys), SAMPLED), np.nan), vocabulary.is_number
    if scales:
        sightings, parts, samples = _unpack(base64.b64decode(scales[1]))[1]
        vocabulary.sightings, vocabulary.scales = (
            sightings.reshape(3, -1),
            parts.reshape(-1, len(keys)),
        )
        vocabulary.samples[is_number], vocabulary.left_out = (
            samples.reshape(-1, SAMPLED),
            set(scales[0]),
        )
        return vocabulary
    recent, count, mean, squares = moments.reshape(4, -1)
    deviation = np.sqrt(squares / np.maximum(count, 1))
    varies = deviation > 1e-12 * np.abs(mean)
    factor = np.where(is_number, varies / np.where(varies, deviation, 1.0), 1.0)
    vocabulary.scales = np.array(
        np.broadcast_arrays(*Scale(origin=mean * is_number, factor=factor))
    )
    vocabulary.sightings = np.array(np.broadcast_arrays(recent, 0.0, _SIGHTINGS_TO_RESCALE))
    return vocabulary


def unpack_common(
    packed: bytes, arms: Mapping[str, ArmSums], has_all: bool = True
) -> tuple[RidgeSums, float]:
    """The sums, with those of `arms` that the common part lists, and the time that they are of."""
    sums = RidgeSums()
    header, (*moments, serials, triangle, moment) = _unpack(packed)
    sums.arms = {arm: arms[arm] for arm in header["arms"] if has_all or arm in arms}
    capacities = sums.context.capacity, sums.features.capacity
    scales = header.get("scales", [None, None])
    sums.context, sums.features = map(
        _vocabulary, capacities, header["encoders"], moments or [np.zeros(0)] * 2, scales
    )
    used = np.array(header["shared"], dtype=np.int64)
    shape = len(sums.features.keys), len(sums.context.keys) - 1
    sums.shared.serials = serials.astype(np.int64).reshape(shape)
    sums.shared.gram[np.ix_(used, used)] = _symmetric(triangle, len(used))
    sums.shared.moment[used] = moment
    sums.fit_slots()
    return sums, header["as_of_us"] / 1e6
