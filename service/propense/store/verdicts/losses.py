"""The values that an experiment has lost, as lost.lua counts them."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from propense.domain.decision import SIDES
from propense.domain.losses import LostValues
from propense.store import keys
from propense.store.redis.link import Link

# The count, the sum, the squares, the lateness, and the time and the window at the latest.
_SUMS = struct.Struct("<6d")


class UnloggedLosses(NamedTuple):
    born: int
    revision: bytes
    losses: list[LostValues]


def unpack_losses(flat: Sequence[bytes]) -> list[LostValues]:
    """The losses in the reply to an HGETALL."""
    found = []
    for field, entry in sorted(zip(flat[::2], flat[1::2], strict=True)):
        version, group, kind, metric = field.decode().split(" ")
        count, total, squares, *times_us = _SUMS.unpack(entry)
        side, has_unit = SIDES[int(group) // 2], int(group) % 2 == 1
        terms: Any = int(version), side, has_unit, kind, metric, count, total, squares
        if count > 0:
            found.append(LostValues(*terms, *(time_us / 1e6 for time_us in times_us)))
    return found


async def read_losses(link: Link, name: str) -> list[LostValues]:
    return unpack_losses(await link.one(("HGETALL", keys.lost(name))))


async def unlogged_losses(link: Link, name: str) -> UnloggedLosses | None:
    """All the losses, if any has come in a trial or a holdout since they were last logged."""
    state = "HMGET", keys.meta(name), "born", "losses", "losses_logged"
    born, revision, logged = await link.one(state)
    if not born or revision == logged:
        return None
    return UnloggedLosses(int(born), revision, await read_losses(link, name))
