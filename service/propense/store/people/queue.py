"""The queue of events and merges, which is spread over shards and is read as one.

An entry is its id and then a line for each. Ids are times, and no two are alike, so one number says
how far a reader has come.
"""

from collections.abc import Collection, Iterable, Sequence
from string import Template
from typing import Any, Literal, NamedTuple

import msgspec

from propense.domain.events import Queued
from propense.store import keys
from propense.store.redis.link import Link
from propense.store.redis.script import Argument, Script, SharedScript, lua

Reader = Literal["credited", "logged", "retrieved", "catalogued"]

ENQUEUE_LUA = Template(lua("people/enqueue")).substitute(shards=keys.SHARDS)
_PEEK = SharedScript("people/peek_queue")
_READ = SharedScript("people/read_queue")
_ADVANCE = SharedScript("people/advance_queue")
_REPLACE = Script("people/replace_entry")
_LEASE = Script("people/lease_queue")
_ENTRIES_AT_ONCE = 50

_decode_lines = msgspec.json.Decoder(Queued).decode_lines
_encoder = msgspec.json.Encoder()


class Entry(NamedTuple):
    id: int
    lines: list[Queued]

    @classmethod
    def unpack(cls, packed: bytes) -> "Entry":
        id, _, rest = packed.partition(b"\n")
        entry = cls(int(id), _decode_lines(rest))
        for line in entry.lines:
            line.received_us = entry.id
        return entry

    def pack(self) -> bytes:
        return b"%d\n%b" % (self.id, _encoder.encode_lines(self.lines))


class Front(NamedTuple):
    """The entries that a reader has yet to finish with, up to the id `through`, in order."""

    entries: list[Entry]
    through: int
    more: bool


def after_time(*fields: object) -> bytes:
    """A line with these fields of Queued, less the start that a script gives it."""
    return b"," + _encoder.encode(fields)[1:]


async def _on_shards(
    link: Link, script: SharedScript, *arguments: Argument, durable: bool = False
) -> list[Any]:
    runs = [(keys.queue(shard), arguments) for shard in range(keys.SHARDS)]
    return await link.run_each(script, runs, durable)


async def peek(link: Link, reader: Reader) -> tuple[int, int]:
    """The time, and the id of the last entry that awaits this reader, or 0 if none does."""
    times, lasts = zip(*await _on_shards(link, _PEEK, reader), strict=True)
    return int(min(times)), int(max(lasts))


async def read_front(link: Link, reader: Reader, last: int, most_bytes: int) -> Front:
    # Durable, so that nothing is read which a failover could undo and its sender would send again.
    arguments = reader, last, most_bytes // keys.SHARDS
    ends, packed = zip(*await _on_shards(link, _READ, *arguments, durable=True), strict=True)
    through = min(map(int, ends))
    wanted = sorted(one for some in packed for one in some if _id_of(one) <= through)
    return Front(list(map(Entry.unpack, wanted)), through, through < last)


async def advance(link: Link, reader: Reader, through: int) -> None:
    await _on_shards(link, _ADVANCE, reader, through)


async def lease(
    link: Link, reader: Reader, holder: str, for_us: int, *, renews: bool = False
) -> str | None:
    """Takes the right to be that reader. Gives a name for this Redis, or None if it is refused."""
    series = await link.one(_LEASE([keys.queue_lease(reader)], holder, for_us, "renew" * renews))
    return series.decode() if series else None


async def has_finished(link: Link, reader: Reader, shard: int, entry: bytes) -> bool:
    cursor = await link.one(("HGET", keys.queue(shard)[0], reader))
    return int(cursor or 0) >= _id_of(entry)


def _id_of(entry: bytes) -> int:
    return int(entry[: entry.index(b"\n")])


async def entries_about(link: Link, units: Collection[str]) -> list[tuple[int, bytes]]:
    """Each entry that has a line of one of these units, with its shard."""
    found, texts = [], [msgspec.json.encode(unit) for unit in units]
    for shard in set(map(keys.shard_of, units)):
        after, span = 0, ("+inf", "BYSCORE", "LIMIT", 0, _ENTRIES_AT_ONCE)
        while entries := await link.one(("ZRANGE", keys.queue(shard)[1], f"({after}", *span)):
            found += [(shard, one) for one in entries if any(text in one for text in texts)]
            after = _id_of(entries[-1])
    return found


async def erase_from_queue(link: Link, units: Collection[str]) -> None:
    is_done = False
    while not is_done:  # Another erasure may have rewritten an entry meanwhile.
        changes = []
        for shard, packed in await entries_about(link, units):
            if _blank((entry := Entry.unpack(packed)).lines, units):
                changes.append(_REPLACE(keys.queue(shard)[1:], packed, entry.pack()))
        is_done = all(await link.all(changes, durable=True))
    # An archiver may have read the earlier entries. Without its lease, it publishes nothing.
    await link.one(("HDEL", keys.queue_lease("logged"), "holder"), durable=True)


def _blank(lines: Iterable[Queued], units: Collection[str]) -> bool:
    theirs: Sequence[Queued] = [
        line for line in lines if line.unit in units and line.kind != "erased_merge"
    ]
    for line in theirs:
        if line.kind == "merge":
            line.kind = "erased_merge"
        else:
            line.unit = line.id = None
    return bool(theirs)
