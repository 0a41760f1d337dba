"""The linear model as bytes: a common part, and a part for each arm.

A part is a line of JSON and then little-endian doubles. Symmetric matrices store one triangle.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from propense_policies.arrays import Floats
from propense_policies.features.encoder import Encoder
from propense_policies.state.linear.model import ArmSums, LinearModel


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
        "shared": used.tolist(),
    }
    return _pack(
        header,
        *(encoder.moments for encoder in encoders),
        shared.serials.astype(np.float64),
        shared.gram[np.ix_(used, used)][_upper(len(used))],
        shared.moment[used],
    )


def unpack_common(packed: bytes, arms: Mapping[str, ArmSums], model: LinearModel) -> LinearModel:
    """Fills an empty model from the common part, and with those of `arms` that the part lists."""
    header, (*moments, serials, triangle, moment) = _unpack(packed)
    model.arms, model.now_s = {arm: arms[arm] for arm in header["arms"]}, header["as_of_us"] / 1e6
    model.context, model.features = (
        Encoder(empty.capacity, [tuple(key) for key in keys], values.reshape(4, -1), {}, rows)
        for empty, (keys, rows), values in zip(
            (model.context, model.features), header["encoders"], moments, strict=True
        )
    )
    used = np.array(header["shared"], dtype=np.int64)
    shape = len(model.features.keys), len(model.context.keys) - 1
    model.shared.serials = serials.astype(np.int64).reshape(shape)
    model.shared.gram[np.ix_(used, used)] = _symmetric(triangle, len(used))
    model.shared.moment[used] = moment
    model.fit_slots()
    return model
