"""An experiment's latest shift in Redis. The first worker to notice one stores it for all."""

import struct

import numpy as np

from propense.store import keys
from propense.store.redis.link import Link
from propense.store.redis.script import Argument, Script
from propense_policies.state.counts import ArmCounts

_STORE = Script("experiments/store_shift")
_ARM = struct.Struct("<7d")  # as ArmCounts.shift gives it


async def store_shift(link: Link, name: str, counts: ArmCounts, known: tuple[int, int]) -> None:
    """`known` says when the configuration and the shift that were last read had been stored."""
    packed: list[Argument] = []
    for arm, sums in counts.shift().items():
        packed += arm, _ARM.pack(*sums)
    await link.each([_STORE([keys.meta(name), keys.shift(name)], *known, *packed)])


async def load_shift(link: Link, name: str, counts: ArmCounts) -> None:
    flat = await link.one(("HGETALL", keys.shift(name)))
    sums = np.frombuffer(b"".join(flat[1::2]), "<f8").reshape(-1, 7)
    counts.restore_shift(dict(zip((arm.decode() for arm in flat[::2]), sums.tolist(), strict=True)))
