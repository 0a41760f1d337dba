"""How full each Redis server is, and who is refused as it fills.

New decisions, taught rows and models may fill a server to FULL. The rest is kept for what has been
promised: rewards, erasure, the learner and the archiver.

An experiment may hold at most SHARE_OF_FREE times what is still free below that mark, as with the
dynamic thresholds of Choudhury and Hahne (1998). So the largest is refused first, at about
NEARLY_FULL, and always leaves room for smaller ones.
"""

from collections.abc import Sequence
from string import Template
from typing import NamedTuple

from propense.domain.errors import StoreUnavailableError
from propense.store import keys
from propense.store.redis.link import Link
from propense.store.redis.script import Script, lua

FULL, SHARE_OF_FREE, NEARLY_FULL = 0.9, 4, 0.7
ROOM_LUA = Template(lua("redis/room")).substitute(full=FULL, share_of_free=SHARE_OF_FREE)

_CONDITION = Script("redis/condition")


class Condition(NamedTuple):
    """How a Redis server is doing. The bytes are 0 if it will not tell."""

    used_bytes: int = 0
    most_bytes: int = 0  # its maxmemory, or else its machine's memory
    is_short_of_replicas: bool = False

    @property
    def share(self) -> float:
        return min(self.used_bytes / self.most_bytes, 1.0) if self.most_bytes else 0.0


async def conditions(link: Link) -> dict[str, Condition]:
    """Each primary's condition, by its address. The link must have sent a command before."""
    primaries = link.primaries()
    replies = await link.each([_CONDITION([key]) for key in primaries.values()])
    return {
        address: Condition(reply[0], reply[1], bool(reply[2]))
        for address, reply in zip(primaries, replies, strict=True)
        if not isinstance(reply, StoreUnavailableError)
    }


async def conditions_for(link: Link, names: Sequence[str]) -> list[Condition]:
    """The condition of each experiment's server."""
    found = await conditions(link)
    return [found.get(link.lane_of(keys.meta(name)), Condition()) for name in names]


async def nearly_full(link: Link, names: Sequence[str]) -> dict[str, float]:
    """The share of memory in use, for the experiments whose server is short of room."""
    pairs = zip(names, await conditions_for(link, names), strict=True)
    return {name: one.share for name, one in pairs if one.share >= NEARLY_FULL}


def no_room(what: str) -> StoreUnavailableError:
    return StoreUnavailableError(
        f"Redis has no room for {what}, and keeps the rest of its memory for the rewards of open "
        "decisions; give it more memory, shorten reward windows, or check that an archiver runs"
    )
