"""Reads the stubs of moved decisions, which stubs.lua describes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from propense.domain.decision import Decision, Offer, closing_time_us
from propense.store import keys
from propense.store.moving.preludes import COLD_LUA, STUBS_LUA
from propense.store.redis.link import Link
from propense.store.redis.script import Script

_READ = Script("moving/read_stubs", *STUBS_LUA)
_SWEEP = Script("moving/sweep_cold", *COLD_LUA)
_BLOCKS_AT_ONCE, _MOST_STUBS = 30, 20_000


class Stub(NamedTuple):
    token: bytes
    window_us: int
    fields: Mapping[bytes, bytes] = {}  # as a bucket would name them

    @property
    def second(self) -> int:
        return closing_time_us(self.token) // 1_000_000

    @property
    def timestamp(self) -> int:
        return closing_time_us(self.token) - self.window_us


# Gives a moved decision whole: its page, which is empty if it is to be left out, and its offers.
Recall = Callable[[Stub], tuple[list[Decision], Mapping[bytes, Offer]]]


async def read_stubs(link: Link, name: str, through_us: int) -> tuple[list[Stub], int]:
    """The first stubs, in order, and the time up to `through_us` through which these are all."""
    stubs: list[Stub] = []
    following: Any = 0
    while following is not None and len(stubs) < _MOST_STUBS:
        span = following, through_us, _BLOCKS_AT_ONCE
        following, found = await link.one(_READ(keys.for_deciding(name), *span))
        stubs += map(_stub, found)
    if following is not None:
        through_us = int(float(following)) - 1
    return sorted(one for one in stubs if closing_time_us(one.token) <= through_us), through_us


async def last_stub(link: Link, name: str) -> Stub | None:
    _, found = await link.one(_READ(keys.for_deciding(name)))
    return max(map(_stub, found), default=None)


def _stub(reply: Sequence[Any]) -> Stub:
    token, window_us, *flat = reply
    return Stub(token, window_us, dict(zip(flat[::2], flat[1::2], strict=True)))


async def sweep_cold(link: Link, name: str) -> None:
    """Frees the keys and the visits that were frozen, and have since expired."""
    following = b"0"
    while following := await link.one(_SWEEP([keys.cold(name)], following)):
        pass
