"""How many events of each name have arrived, as arrivals.lua counts them."""

import struct
from typing import NamedTuple

from propense.store import keys
from propense.store.redis.link import Link


class Received(NamedTuple):
    """Of one name, from keys of one scope, on one shard."""

    scope: str
    name: str
    events: float
    latest_us: float


async def read_arrivals(link: Link) -> list[Received]:
    shards = await link.all([("HGETALL", keys.arrivals(shard)) for shard in range(keys.SHARDS)])
    return [
        Received._make((*label.decode().split("\0"), *struct.unpack("<dd", packed)))
        for flat in shards
        for label, packed in zip(flat[::2], flat[1::2], strict=True)
    ]
