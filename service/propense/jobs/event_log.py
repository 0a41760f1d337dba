"""The archiver's part in events: it moves them from the queue to the log, each exactly once."""

import asyncio
import secrets
from functools import partial

from propense.domain.errors import LogError
from propense.domain.units import Pseudonyms
from propense.jobs.archive import Archive
from propense.log.events import events_table
from propense.log.storage.locations import Location
from propense.log.write.erasure import erase_units, is_log
from propense.log.write.staging import ReplacedError
from propense.log.write.writer import EventWriter
from propense.store.archiving.buckets import MAX_BYTES
from propense.store.archiving.closed import LEASE_US
from propense.store.people import queue
from propense.store.redis.link import Link

_HOLDER = secrets.token_hex(8)


async def log_events(link: Link, archive: Archive) -> bool:
    """Logs up to a file's worth, and says whether more is waiting."""
    logs, pseudonyms = archive.logs, archive.pseudonyms
    _, last = await queue.peek(link, "logged")
    if not (last and (series := await queue.lease(link, "logged", _HOLDER, LEASE_US))):
        return False
    (writer := EventWriter(logs, series)).discard_staged()
    front = await queue.read_front(link, "logged", last, MAX_BYTES // 4)
    lines = [line for entry in front.entries for line in entry.lines]
    for line in lines if pseudonyms.secret else ():
        line.unit = line.unit and pseudonyms.of(line.unit)
        line.item = line.item and (line.item if line.kind == "event" else pseudonyms.of(line.item))
    try:
        if kept := [line for line in lines if line.kind != "erased_merge"]:
            renew = partial(queue.lease, link, "logged", _HOLDER, LEASE_US, renews=True)
            await archive.publish(link, writer.stage(events_table(kept), front.through), renew)
    except ReplacedError:
        return True
    pairs = ((line.unit, line.item) for line in lines if line.kind == "erased_merge")
    if erased := {id for pair in pairs for id in pair if id}:
        await asyncio.to_thread(_erase, logs, erased, pseudonyms)
    await queue.advance(link, "logged", front.through)
    return front.more


def _erase(logs: Location, ids: set[str], pseudonyms: Pseudonyms) -> None:
    """Does the part of `propense erase` that only a merge in the log could have led it to."""
    if is_log(logs) and (faults := erase_units(logs, ids, pseudonyms, lambda done: None).faults):
        raise LogError(faults[0])
