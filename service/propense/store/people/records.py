"""Each unit's record: its latest events, what they add up to, and the ids of the same person."""

import asyncio
import struct
from collections.abc import Collection, Iterable, Sequence
from string import Template
from typing import Any, NamedTuple

import msgspec
from pydantic_core import from_json

from propense.domain import history, limits
from propense.domain.events import MARK_BYTES, Event, mark_of
from propense.domain.history import Habits
from propense.store import keys
from propense.store.decisions.writes import random_pieces
from propense.store.people.queue import ENQUEUE_LUA, after_time
from propense.store.redis.group_commit import GroupCommit
from propense.store.redis.link import Link
from propense.store.redis.memory import ROOM_LUA
from propense.store.redis.script import Run, Script, SharedScript, lua
from propense_policies.catalogue.tokens import code_of

_HABITS_LUA = Template(lua("people/habits")).substitute(
    most_names=history.MOST_NAMES,
    most_items=history.MOST_ITEMS,
    kept_events=limits.UNIT_EVENTS,
    mark_bytes=MARK_BYTES,
)
_ITEMS_LUA = Template(lua("people/item_lists")).substitute(kept_items=limits.UNIT_ITEMS)
_ADD = SharedScript(
    "people/add_events", ROOM_LUA, ENQUEUE_LUA, _HABITS_LUA, _ITEMS_LUA, lua("people/arrivals")
)
READ_ITEMS = SharedScript("people/read_items", _ITEMS_LUA)
_READ = SharedScript("people/read_people")
_QUEUE_MERGE = Script("people/queue_merge", ENQUEUE_LUA)
_LINK = Script("people/link_ids")

_SENT = struct.Struct(f"<{MARK_BYTES}s4sddH")  # as add_events.lua reads it, up to the label
_STORED = struct.Struct("<4xdddH")  # as habits.lua writes it, up to the label
_NO_CODE, _LIKED_ITEMS = bytes(8), 200
_decode_habits = msgspec.msgpack.Decoder(Habits | tuple[()]).decode


class Record(NamedTuple):
    ids: Sequence[str]  # of the whole person, or none if this unit has not been merged
    habits: Habits
    items: Sequence[tuple[bytes, bytes]] = ()  # by label, as item_lists.lua has them

    @classmethod
    def of(cls, reply: list[Any]) -> "Record":
        ids, habits, *flat = reply
        items = list(zip(flat[::2], flat[1::2], strict=True)) if flat else ()
        return cls(
            from_json(ids) if ids else (), dict(_decode_habits(habits)) if habits else {}, items
        )


class PastEvent(NamedTuple):
    time_us: float
    name: str
    value: float
    item: str | None


def kept_for_us(retain_days: int | None) -> int:
    return 86_400_000_000 * min(retain_days or limits.HISTORY_DAYS, limits.HISTORY_DAYS)


class PeopleStore:
    """Reads and writes units' records. Units are given as they are stored, so as any pseudonyms."""

    def __init__(
        self, link: Link, retain_days: int | None = None, reads: GroupCommit | None = None
    ) -> None:
        self._link = link
        self._write = GroupCommit(link).submit
        self._read = (reads or GroupCommit(link, durable=False)).submit
        self._kept_us = kept_for_us(retain_days)
        self._random = random_pieces(MARK_BYTES)

    def add(
        self, unit: str, event: Event, time_us: int, scope: str, is_public: bool = False
    ) -> "asyncio.Future[Any]":
        """Stores an event. A time of 0 or less counts from now. add_events.lua has the replies."""
        name, value, item, id = event.name, event.value, event.item, event.id
        random, (shard, tag, record) = next(self._random), keys.person(unit)
        label, of_item = f"{scope}\0{name}".encode(), item.encode() if item else b""
        packed = b"%b%b%b%b%b%b" % (
            _SENT.pack(
                mark_of(scope, name, id) if id else random, random, time_us, value, len(label)
            ),
            label,
            len(of_item).to_bytes(2, "little"),
            of_item,
            code_of(item) if item else _NO_CODE,
            after_time(
                "event", unit, name, value, item, id, scope, *((0, True) if is_public else ())
            ),
        )
        return self._write((_ADD, _add, tag, shard, self._kept_us), (record, packed))

    def read(self, unit: str, whole: tuple[str, ...] | None = None) -> "asyncio.Future[Any]":
        """Replies what `Record.of` takes.

        Given `whole`, it has all the items of events with those names, and the latest of others.
        """
        _, tag, record = keys.person(unit)
        lane = tag if self._link.is_cluster else ""
        group = (_READ, _read, lane) if whole is None else (READ_ITEMS, _read_items, lane, whole)
        return self._read(group, record)

    async def records(
        self, units: Iterable[str], whole: tuple[str, ...] | None = None
    ) -> list[Record]:
        replies = await asyncio.gather(*(self.read(unit, whole) for unit in units))
        return list(map(Record.of, replies))

    async def ids_of(self, *units: str) -> set[str]:
        """These units, and all that have been merged with them."""
        found, new = set(units), set(units)
        while new := {id for one in await self.records(new) for id in one.ids} - found:
            found |= new
        return found

    async def queue_merge(self, unit: str, also: str) -> None:
        """Do this before `link`, so that a merge which is cut short is still completed."""
        shard, line = keys.shard_of(unit), after_time("merge", unit, None, None, also)
        await self._link.one(_QUEUE_MERGE(keys.queue(shard), shard, line), durable=True)

    async def link(self, ids: Collection[str]) -> set[str]:
        """Gives these units' records all of their person's ids, and returns those."""
        while True:
            calls = [_LINK([keys.person(id)[2]], self._kept_us // 1000, *ids) for id in ids]
            replies = await self._link.all(calls, durable=True)
            if len(found := {id for one in replies for id in from_json(one)}) == len(ids):
                return found
            ids = found

    async def events_of(self, unit: str) -> list[PastEvent]:
        flat = await self._link.one(("HGETALL", keys.person(unit)[2]))
        pairs = zip(flat[::2], flat[1::2], strict=True)
        return [_past_event(packed) for mark, packed in pairs if len(mark) == MARK_BYTES]


def _past_event(packed: bytes) -> PastEvent:
    time_us, _, value, length = _STORED.unpack_from(packed)
    label, item = packed[_STORED.size :][:length], packed[_STORED.size + length + 2 :]
    return PastEvent(time_us, label.partition(b"\0")[2].decode(), value, item.decode() or None)


def _add(_tag: str, shard: int, kept_us: int, batch: Sequence[tuple[str, bytes]]) -> Run:
    records, events = zip(*batch, strict=True)
    of_shard = *keys.queue(shard), keys.active(shard), keys.arrivals(shard)
    return [*of_shard, *records], [shard, kept_us, *events]


def _read(_tag: str, records: Sequence[str]) -> Run:
    return records, ()


def _read_items(_tag: str, whole: Sequence[str], records: Sequence[str]) -> Run:
    return records, [_LIKED_ITEMS, *whole]
