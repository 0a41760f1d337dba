"""Erases a unit from Redis. Each step can be repeated, so an interrupted erasure is run again."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Iterable, Sequence

from pydantic_core import to_json

from propense.domain.decision import closing_time_us
from propense.domain.errors import UnavailableError
from propense.domain.stays import Origin, without_unit
from propense.domain.units import sticky_digest, unit_number
from propense.store import keys
from propense.store.archiving.buckets import next_count
from propense.store.catalogues.retrievers import read_head
from propense.store.checks import probes
from propense.store.decisions import records
from propense.store.decisions.visits import VisitStore, in_order
from propense.store.erasure.moved import request_erasure
from propense.store.experiments.reading import all_names, clear_units
from propense.store.learning.backlog import erasure_entry
from propense.store.learning.parts import sweep
from propense.store.people.active import count_erasures, forget_active
from propense.store.people.queue import entries_about, erase_from_queue, has_finished
from propense.store.people.records import PeopleStore
from propense.store.redis.group_commit import GroupCommit
from propense.store.redis.link import Link
from propense.store.redis.script import Script, lua

_FIND = Script("erasure/erase_find")
_DECISION = Script("erasure/erase_decision")
_LEARNED = Script("erasure/erase_learned")
_STICKY = Script("erasure/erase_sticky", records.RECORD_LUA, lua("decisions/units"))
_NOTE = Script("erasure/note_erasure")
_BUCKETS_AT_ONCE = 200
_PATIENCE_S, _FOR_RETRIEVERS_S, _PAUSE_S = 30, 10, 0.05


async def erase_unit(link: Link, spellings: Collection[str]) -> None:
    """Erases the person that has these spellings from every experiment, deleted ones included."""
    await _wait_for_crediting(link, await (people := PeopleStore(link)).ids_of(*spellings))
    asked, spellings = spellings, await people.ids_of(*spellings)
    await erase_from_queue(link, spellings)
    names, visits = await all_names(link), VisitStore(GroupCommit(link, durable=False))
    for name in names:
        await _erase_open(link, name, spellings)
        # A moved decision's record is not searched, but its token may name a stay that is over.
        packed = await asyncio.gather(*(visits.read(name, id) for id in spellings))
        tokens = [visit.token for visit in in_order(packed, 0)]
        await erase_sticky(link, name, [*map(sticky_digest, spellings), *tokens])
        await request_erasure(link, name, spellings)
        own = [keys.notes(name, id) for id in spellings]
        await link.all([("UNLINK", *own), ("ZREM", keys.waiting(name), *spellings)], durable=True)
    await clear_units(link, names)  # A stay that is over may have no open decision to find it by.
    # Last, so that no reward can bring the learner a record that still has the unit.
    entry = erasure_entry(map(unit_number, spellings))
    learning = await _tell_learners(link, names, entry)
    waiting, give_up = learning, time.monotonic() + _PATIENCE_S
    while waiting:
        if time.monotonic() > give_up:
            raise UnavailableError(
                f"the unit is erased from the decisions, but no learner has yet come to it in "
                f"{waiting[0]!r}; send this request again to be sure"
            )
        await asyncio.sleep(_PAUSE_S)
        places = await link.all([("LPOS", keys.backlog(name), entry) for name in waiting])
        waiting = [name for name, at in zip(waiting, places, strict=True) if at is not None]
    for name in learning:
        await sweep(link, name)
    were_active = [await forget_active(link, id) for id in spellings]
    # Those that were asked for go last, as only they lead to the others if this is run again.
    for ids in (spellings.difference(asked), asked):
        await link.all([("UNLINK", keys.person(id)[2]) for id in ids], durable=True)
    # The learner's own writes do not wait for replicas, so a failover could still undo them.
    await link.all([_NOTE([keys.ERASED]), *probes(link)], durable=True)
    if any(were_active):
        await _wait_for_retrievers(link)


async def _wait_for_retrievers(link: Link) -> None:
    """Their next fit starts at once, and lacks the unit. A long one is not waited for."""
    erasures, give_up = await count_erasures(link), time.monotonic() + _FOR_RETRIEVERS_S
    for name in await all_names(link, keys.ON_CATALOGUES):
        while (head := await read_head(link, name)) and head.erasures < erasures:
            if time.monotonic() > give_up:
                return
            await asyncio.sleep(_PAUSE_S)


async def _wait_for_crediting(link: Link, ids: Collection[str]) -> None:
    """Until a learner has finished with a person's queued events, it could store more of them."""
    give_up = time.monotonic() + _PATIENCE_S
    for shard, entry in await entries_about(link, ids):
        while not await has_finished(link, "credited", shard, entry):
            if time.monotonic() > give_up:
                raise UnavailableError(
                    "nothing was erased, as no learner has yet come to the unit's latest events; "
                    "send this request again"
                )
            await asyncio.sleep(_PAUSE_S)


async def ask_to_expire(link: Link) -> None:
    """Has the learners look for examples past the retention period, as they do at an erasure."""
    await _tell_learners(link, await all_names(link, keys.CONTEXTUAL), erasure_entry(()))
    await link.one(_NOTE([keys.ERASED]))  # Redis's files have decisions that closed long ago too.


async def erase_again(link: Link, name: str, units: Iterable[str]) -> None:
    """Has the learner forget some units once more, and Redis rewrite its files."""
    await _tell_learners(link, [name], erasure_entry(map(unit_number, units)))
    await link.one(_NOTE([keys.ERASED]))


async def _tell_learners(link: Link, names: Sequence[str], entry: bytes) -> list[str]:
    used = ([keys.meta(n), keys.backlog(n), keys.parts(n)] for n in names)
    needed = await link.all([_LEARNED(some, entry) for some in used], durable=True)
    return [name for name, is_needed in zip(names, needed, strict=True) if is_needed]


async def _erase_open(link: Link, name: str, spellings: Collection[str]) -> None:
    async for token, record in _records_with(link, name, [b"\n" + to_json(u) for u in spellings]):
        page = records.unpack_decisions(name, token, record)
        if page[0].unit in spellings:
            if origin := Origin.of(page[0]):  # First, as only this record may lead to its stay.
                await erase_sticky(link, name, [origin.token])
            blank = [
                one._replace(unit=None, key=None, context=b"{}", sticky=without_unit(one.sticky))
                for one in page
            ]
            used = [keys.meta(name), keys.bucket(name, closing_time_us(token) // 1_000_000)]
            used += [keys.keyed(name, page[0].key)] if page[0].key else []
            await link.one(_DECISION(used, token, records.pack_decisions(blank)), durable=True)


async def erase_sticky(link: Link, name: str, units_or_stays: Iterable[bytes]) -> None:
    await link.one(_STICKY(keys.for_deciding(name), *units_or_stays), durable=True)


async def _records_with(
    link: Link, name: str, texts: Sequence[bytes]
) -> AsyncIterator[list[bytes]]:
    """The token and the record of each open decision that holds one of the texts."""
    after, at_once = "-inf", 16
    span = "+inf", "BYSCORE", "LIMIT", 0, _BUCKETS_AT_ONCE
    while seconds := await link.one(("ZRANGE", keys.closing(name), after, *span)):
        buckets = [keys.bucket(name, int(second)) for second in seconds]
        sizes = await link.all([("HLEN", bucket) for bucket in buckets])
        done, cursor, seen = 0, b"0", 0
        while done < len(buckets):
            find = _FIND([keys.meta(name), *buckets[done:]], cursor, at_once, *texts)
            finished, cursor, fields, size, finds = await link.one(find)
            done, seen, at_once = done + finished, seen + fields, min(next_count(fields, size), 500)
            for found in finds:
                yield found
        # A cursor means nothing to another server, so a scan across a move or a failover has gaps.
        if seen >= sum(sizes):
            after = f"({int(seconds[-1])}"
