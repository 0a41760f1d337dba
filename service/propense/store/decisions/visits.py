"""Reads an experiment's index of each unit's decisions, which visits.lua writes."""

import asyncio
import struct
from collections.abc import Iterable, Sequence
from typing import Any

from propense.domain.attribution import IndexedVisit
from propense.domain.decision import TOKEN_BYTES
from propense.store import keys
from propense.store.decisions.records import RECORD_LUA, unpack_summary
from propense.store.moving.preludes import COLD_LUA, FIELDS_LUA, PACKED_LUA
from propense.store.redis.group_commit import GroupCommit
from propense.store.redis.link import Link
from propense.store.redis.script import Run, Script, SharedScript, lua

ALL_BYTES = 1 << 17

_READ = SharedScript("decisions/read_visits", *COLD_LUA)
_HAS = SharedScript("decisions/has_fields", PACKED_LUA, FIELDS_LUA)
_STICKY = Script("decisions/sticky_arms", RECORD_LUA, lua("decisions/units"))
_FIRST = struct.Struct("<d")
_HEAD = struct.Struct(f"<{TOKEN_BYTES}sdI?B")  # ends in the length of the holdout's place
_BEFORE_ARM = b"\xff"  # which UTF-8 never has


def first_seen_us(packed: bytes) -> float:
    return float(_FIRST.unpack_from(packed)[0])


def unpack_visits(packed: bytes, most: float = float("inf")) -> list[IndexedVisit]:
    """The latest of a unit's visits that are whole, from the last to the first."""
    visits: list[IndexedVisit] = []
    end = len(packed)
    while end > _FIRST.size + _HEAD.size and len(visits) < most:
        if (start := end - int.from_bytes(packed[end - 2 : end], "little")) < _FIRST.size:
            break
        token, decided_us, version, is_shown, length = _HEAD.unpack_from(packed, start)
        arms_at = start + _HEAD.size + length
        arms = list(map(bytes.decode, packed[arms_at + 1 : end - 2].split(_BEFORE_ARM)))
        place = packed[arms_at - length : arms_at]
        visits.append(IndexedVisit(token, int(decided_us), version, is_shown, arms, place))
        end = start
    return visits


def in_order(of_ids: Iterable[bytes], born: int, most: float = float("inf")) -> list[IndexedVisit]:
    """A person's visits since the experiment's version `born`, the earliest first."""
    visits = [one for packed in of_ids for one in unpack_visits(packed, most)]
    return sorted((one for one in visits if one.version >= born), key=lambda one: one.decided_us)


class VisitStore:
    """Reads units' visits, together with all else that is waiting in `reads`."""

    def __init__(self, reads: GroupCommit) -> None:
        self._submit = reads.submit

    def read(self, name: str, unit: str, most_bytes: int = ALL_BYTES) -> "asyncio.Future[Any]":
        """Replies a unit's packed visits, which are empty if it has had none lately."""
        return self._submit((_READ, _read, name, most_bytes), keys.visits(name, unit))

    async def with_activations(self, name: str, visits: list[IndexedVisit]) -> list[IndexedVisit]:
        """The visits, with those shown that have been activated and are not yet archived."""
        if all(one.is_shown for one in visits):
            return visits
        deferred = [one for one in visits if not one.is_shown]
        shown = await self.having(name, deferred, b"a")
        return [one._replace(is_shown=True) if one in shown else one for one in visits]

    async def having(
        self, name: str, visits: Sequence[IndexedVisit], prefix: bytes, suffix: bytes = b""
    ) -> list[IndexedVisit]:
        """Those whose buckets have such a field of theirs; see outcomes.py."""
        fields = [
            (keys.bucket(name, one.closes_us // 1_000_000), prefix + one.token + suffix)
            for one in visits
        ]
        found = await asyncio.gather(*(self._submit((_HAS, _has, name), one) for one in fields))
        return [one for one, has in zip(visits, found, strict=True) if has]


async def read_sticky_arms(link: Link, name: str, digest: bytes) -> list[str]:
    summary = await link.one(_STICKY(keys.for_deciding(name), digest))
    return [one.arm for one in unpack_summary(name, summary)] if summary else []


def _read(name: str, most_bytes: int, batch: Sequence[str]) -> Run:
    return [keys.cold(name), *batch], [most_bytes]


def _has(name: str, batch: Sequence[tuple[str, bytes]]) -> Run:
    buckets, fields = zip(*batch, strict=True)
    return [keys.stubs(name), *buckets], fields
