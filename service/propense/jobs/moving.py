"""The archiver's part in long windows: it keeps old open decisions in files, in place of Redis."""

import asyncio
from datetime import date

from propense.domain.stays import Origin
from propense.jobs.archive import Archive
from propense.jobs.moved_rows import MovedRows, open_rows
from propense.log import format
from propense.log.open_files import OpenFiles, day_of, last_closing_us, rows_of_units
from propense.log.storage.locations import Location
from propense.log.write.erasure import erase_in_file
from propense.log.write.staging import ReplacedError
from propense.store.archiving.closed import Claim, read_archived
from propense.store.erasure.moved import Requests, free_moved_keys
from propense.store.erasure.units import erase_again, erase_sticky
from propense.store.moving.moves import Move
from propense.store.moving.recalls import answer_recalls
from propense.store.moving.stubs import last_stub, sweep_cold
from propense.store.redis.link import Link

# A file outlasts its decisions by this much, since a failover may bring back their stubs.
_KEPT_US = 600_000_000


async def move_step(link: Link, archive: Archive, name: str) -> bool:
    """Answers recalls and moves up to a file's worth, and says whether more is waiting."""
    if (claim := await Claim.take(link, name)) is None:
        return False
    try:
        (files := OpenFiles(archive.logs, name, claim.series)).discard_staged()
        moved = await archive.moved_decisions(link, name, claim.series)
        more = await answer_recalls(claim, moved.recall)
        move = await Move.read(claim, archive.move_after_s)
        if decisions := move.decisions:
            if stub := await last_stub(link, name):
                moved.recall(stub)  # It raises unless this is the folder that has the others.
            table = archive.with_pseudonyms(open_rows(decisions, move.offers))
            await archive.publish(link, files.stage(table, move.through_us), claim.renew)
        return not await move.finish() or move.more or more
    except ReplacedError:
        return True
    finally:
        await claim.release(claim.archived_us)


async def erase_moved(link: Link, archive: Archive, name: str) -> None:
    """Carries out the erasures that workers have asked for. It needs no lease."""
    requests, state = await Requests.read(link, name), await read_archived(link, name)
    if requests.entries and state.series:
        if stub := await last_stub(link, name):
            (await archive.moved_decisions(link, name, state.series)).recall(stub)
        units = {id for unit in requests.entries for id in archive.pseudonyms.spellings(unit)}
        files = OpenFiles(archive.logs, name, state.series)
        files.discard_staged(and_wait=True)
        for file in files.files_since(requests.since_us):
            if rows := await asyncio.to_thread(rows_of_units, file, units):
                firsts = [page[0] for page in MovedRows(name, rows).pages()]
                origins = filter(None, map(Origin.of, firsts))
                await erase_sticky(link, name, {origin.token for origin in origins})
                await free_moved_keys(link, name, firsts)
                erase_in_file(archive.logs, format.open_table(name), file, units)
        await erase_again(link, name, units)
    await requests.finish(link)


async def clear_closed(link: Link, logs: Location, name: str) -> None:
    """Frees what only decisions that are now in the log had."""
    await sweep_cold(link, name)
    state = await read_archived(link, name)

    def is_over(day: date, is_last: bool, file: Location) -> bool:
        if is_last and day >= day_of(state.unmoved_since_us - _KEPT_US):
            return False  # More may yet be added to it.
        return last_closing_us(file) < min(state.archived_us + 1, state.now_us - _KEPT_US)

    if state.series and not state.has_recalls:
        await asyncio.to_thread(OpenFiles(logs, name, state.series).delete, is_over)
