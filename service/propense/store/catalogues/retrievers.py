"""What an experiment's retrievers have learned, in Redis: a head, and their arrays in pieces."""

import math
import secrets
from typing import Any

import numpy as np
from pydantic import BaseModel

from propense.store import keys
from propense.store.learning.parts import BYTES_AT_ONCE
from propense.store.redis.link import Link
from propense.store.redis.script import Script
from propense_policies.catalogue.neighbours import Learned

_PUT = Script("catalogues/put_retrievers")
_HEAD = "head"


class Head(BaseModel):
    id: str
    catalogue_born: int  # Places mean nothing in another catalogue.
    erasures: int  # how many had been made when the events were read
    units: int
    events: int
    foreign_events: frozenset[str] = frozenset()  # the names that were left out
    arrays: dict[str, tuple[str, tuple[int, ...]]]  # the type and the shape of each


async def read_head(link: Link, name: str) -> Head | None:
    document = await link.one(("HGET", keys.retrievers(name), _HEAD))
    return Head.model_validate_json(document) if document else None


async def store_learned(link: Link, name: str, learned: Learned, **facts: Any) -> None:
    """The pieces of the one before stay until this is in use."""
    arrays, used = learned.arrays, [keys.meta(name), keys.retrievers(name)]
    shapes = {field: (one.dtype.str, one.shape) for field, one in arrays.items()}
    head = Head(id=secrets.token_hex(6), arrays=shapes, **facts)
    stale = set(await link.one(("HKEYS", used[1]))) - {_HEAD.encode()}
    for field, array in arrays.items():
        flat = np.ascontiguousarray(array).ravel().view(np.uint8)
        for start in range(0, len(flat), BYTES_AT_ONCE):
            piece = flat[start : start + BYTES_AT_ONCE].tobytes()
            await link.one(_PUT(used, f"{head.id} {field} {start}", piece))
    await link.one(_PUT(used, _HEAD, head.model_dump_json(), *stale))


async def read_learned(link: Link, name: str, head: Head) -> Learned | None:
    """None if a later one has replaced it meanwhile."""
    arrays: dict[str, Any] = {}
    for field, (kind, shape) in head.arrays.items():
        flat = np.empty(math.prod(shape) * np.dtype(kind).itemsize, np.uint8)
        for start in range(0, len(flat), BYTES_AT_ONCE):
            piece = await link.one(("HGET", keys.retrievers(name), f"{head.id} {field} {start}"))
            if piece is None:
                return None
            flat[start : start + len(piece)] = np.frombuffer(piece, np.uint8)
        arrays[field] = flat.view(kind).reshape(shape)
    return Learned(**arrays)
