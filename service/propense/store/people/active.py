"""A learner's copy of the items of everyone's events, which the retrievers learn from.

Each shard lists its units that have had an event with an item, by when they last did. So the copy
is kept up to date by reading only the units that have changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from propense.domain.units import sticky_digest
from propense.store import keys
from propense.store.people.records import READ_ITEMS, Record
from propense.store.redis.link import Link
from propense.store.redis.script import Script, SharedScript

_PEEK = SharedScript("people/peek_active")
_FORGET = Script("people/forget_active")
_UNITS_PER_SHARD, _ITEMS_PER_LABEL = 1_000_000 // keys.SHARDS, 500
_UNITS_AT_ONCE = 200


class UnitItems(NamedTuple):
    person: bytes  # the same for merged ids
    by_label: tuple[bytes, ...]  # each label, and then its entries


@dataclass
class _Shard:
    units: dict[bytes, UnitItems] = field(default_factory=dict)  # the latest last
    through: bytes = b"0"
    seen: tuple[int, ...] = (0, 0, 0)  # what peek_active.lua last replied


class ActiveUnits:
    """The latest million units' items. `changes` rises whenever they change."""

    def __init__(self, link: Link, kept_us: int) -> None:
        self._link, self._kept_us = link, kept_us
        self._shards = [_Shard() for _ in range(keys.SHARDS)]
        self.changes = 0

    @property
    def erasures(self) -> int:
        return sum(shard.seen[2] for shard in self._shards)

    def __iter__(self) -> Iterator[UnitItems]:
        return (one for shard in self._shards for one in shard.units.values())

    async def update(self) -> None:
        for number, found in enumerate(await peek(self._link, self._kept_us)):
            if found != (shard := self._shards[number]).seen:
                await self._read_latest(number, shard, found[0])
                if found[2] != shard.seen[2] or found[0] < len(shard.units):
                    await self._drop_absent(number, shard)
                shard.seen, self.changes = found, self.changes + 1

    async def _read_latest(self, number: int, shard: _Shard, count: int) -> None:
        link, active = self._link, keys.active(number)
        if not shard.units and count > _UNITS_PER_SHARD:
            span = -_UNITS_PER_SHARD, -_UNITS_PER_SHARD, "WITHSCORES"
            shard.through = (await link.one(("ZRANGE", active, *span)))[1]
        # The units of one call share their time, so a page may end among them.
        skipped = 0
        while True:
            page = "+inf", "BYSCORE", "LIMIT", skipped, _UNITS_AT_ONCE, "WITHSCORES"
            flat = await link.one(("ZRANGE", active, shard.through, *page))
            await self._read(number, shard, digests := flat[::2])
            if digests:
                is_same = flat[-1] == shard.through
                shard.through, skipped = flat[-1], (skipped + len(digests)) * is_same
            if len(digests) < _UNITS_AT_ONCE:
                return

    async def _read(self, number: int, shard: _Shard, digests: Sequence[bytes]) -> None:
        records = [keys.record(number, digest.decode()) for digest in digests]
        [replies] = (
            await self._link.run_each(READ_ITEMS, [(records, [_ITEMS_PER_LABEL])])
            if digests
            else [[]]
        )
        for digest, reply in zip(digests, replies, strict=True):
            ids = Record.of([reply[0], None]).ids
            shard.units.pop(digest, None)
            person = sticky_digest(min(ids)).hex().encode() if ids else digest
            shard.units[digest] = UnitItems(person, tuple(reply[2:]))
            if len(shard.units) > _UNITS_PER_SHARD:
                del shard.units[next(iter(shard.units))]

    async def _drop_absent(self, number: int, shard: _Shard) -> None:
        digests = list(shard.units)
        for start in range(0, len(digests), 1_000):
            some = digests[start : start + 1_000]
            scores = await self._link.one(("ZMSCORE", keys.active(number), *some))
            for digest, score in zip(some, scores, strict=True):
                if score is None:
                    del shard.units[digest]


async def peek(link: Link, kept_us: int) -> list[tuple[int, ...]]:
    runs = [([keys.queue(n)[0], keys.active(n)], [kept_us]) for n in range(keys.SHARDS)]
    return list(map(tuple, await link.run_each(_PEEK, runs)))


async def forget_active(link: Link, unit: str) -> bool:
    """Says whether the unit had had an event with an item."""
    shard, digest = keys.shard_of(unit), sticky_digest(unit).hex()
    return bool(
        await link.one(_FORGET([keys.queue(shard)[0], keys.active(shard)], digest), durable=True)
    )


async def count_erasures(link: Link) -> int:
    counts = await link.all([("HGET", keys.queue(n)[0], "erasures") for n in range(keys.SHARDS)])
    return sum(int(one or 0) for one in counts)
