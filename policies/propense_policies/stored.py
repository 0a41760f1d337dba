"""The format in which reward models are stored: a line of JSON, and then little-endian doubles.

The JSON lists the objects, each after those that it refers to, as a tag and its fields in order.
So classes and fields can be renamed, but a new field must come last and have a default.
A field with `init=False` is not stored.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

Kind = TypeVar("Kind", bound=type)

KINDS: dict[str, Callable[..., Any]] = {}
_TAGS: dict[type, str] = {}


def stored(tag: str) -> Callable[[Kind], Kind]:
    """Lets a dataclass be part of a stored model. Its tag must never change."""

    def register(kind: Kind) -> Kind:
        KINDS[tag], _TAGS[kind] = kind, tag
        return kind

    return register


def pack(top: Any) -> bytes:
    """JSON's values, arrays of floats and `stored` objects as bytes. Shared objects stay shared."""
    objects: list[Any] = []
    arrays = [np.zeros(0)]
    places: dict[int, int] = {}

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, dict):
            return {"dict": value}
        if not (isinstance(value, np.ndarray) or type(value) in _TAGS):
            return value
        if id(value) not in places:
            if isinstance(value, np.ndarray):
                arrays.append(value.ravel())
                objects.append(["array", value.shape])
            else:
                in_order = [plain(getattr(value, one.name)) for one in fields(value) if one.init]
                objects.append([_TAGS[type(value)], in_order])
            places[id(value)] = len(objects) - 1
        return {"object": places[id(value)]}

    line = json.dumps({"top": plain(top), "objects": objects})
    return line.encode() + b"\n" + np.concatenate(arrays).astype("<f8").tobytes()


def unpack(packed: bytes, kinds: Mapping[str, Callable[..., Any]] = KINDS) -> Any:
    line, _, rest = packed.partition(b"\n")
    doubles, document = np.frombuffer(rest, "<f8"), json.loads(line)
    objects: list[Any] = []

    def whole(value: Any) -> Any:
        if isinstance(value, dict):
            return value["dict"] if "dict" in value else objects[value["object"]]
        return list(map(whole, value)) if isinstance(value, list) else value

    for tag, content in document["objects"]:
        if tag == "array":
            own, doubles = np.split(doubles, [int(np.prod(content))])
            objects.append(own.reshape(content))
        else:
            objects.append(kinds[tag](*whole(content)))
    return whole(document["top"])
