"""What each side of a trial has earned so far, as standing.lua counts it."""

import struct
from typing import NamedTuple

from propense.domain.decision import SIDES, Side
from propense.store import keys
from propense.store.redis.link import Link

_SUMS = struct.Struct("<3d")


class SumsSoFar(NamedTuple):
    draws: float = 0.0  # only the reward's entry counts these
    total: float = 0.0  # over what counts while nothing is reported
    squares: float = 0.0


async def read_standing(link: Link, name: str) -> dict[tuple[int, Side, str], SumsSoFar]:
    """By version, by side, and by metric or REWARD."""
    flat, found = await link.one(("HGETALL", keys.standing(name))), {}
    for field, entry in zip(flat[::2], flat[1::2], strict=True):
        version, side, outcome = field.decode().split(" ")
        found[int(version), SIDES[int(side)], outcome] = SumsSoFar(*_SUMS.unpack(entry))
    return found
