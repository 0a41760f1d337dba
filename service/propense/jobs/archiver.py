"""The archiver, which moves closed decisions from Redis to the log.

It claims, reads, writes, publishes and releases. A crash between any two of these steps loses and
repeats nothing.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa

from propense.domain.errors import LogError, StoreUnavailableError
from propense.jobs.archive import Archive
from propense.jobs.catalogue_log import log_catalogues
from propense.jobs.closed_rows import ClosedRows
from propense.jobs.event_log import log_events
from propense.jobs.moving import clear_closed, erase_moved, move_step
from propense.jobs.totals import totals_after
from propense.jobs.trials import trial_after
from propense.log.format import OPEN_FOLDER, experiments_in, to_table
from propense.log.losses import write_losses
from propense.log.open_files import OpenFiles
from propense.log.write.retention import delete_old_days
from propense.log.write.staging import ReplacedError
from propense.log.write.writer import LogWriter
from propense.store.archiving.closed import (
    NO_STATE,
    UNCHANGED,
    Claim,
    RunningState,
    archive_lags,
    close_deleted,
    unlist,
)
from propense.store.experiments.reading import all_names
from propense.store.moving.moves import Due, read_due
from propense.store.redis.link import Link
from propense.store.redis.memory import nearly_full
from propense.store.trained.models import read_catalogues
from propense.store.verdicts.losses import unlogged_losses

logger = logging.getLogger(__name__)

_TIDY_PAUSE_S = 3600


async def archive_step(link: Link, archive: Archive, name: str) -> bool:
    """Archives up to a file's worth of one experiment, and says whether more is waiting."""
    claim = await Claim.take(link, name)
    if claim is None:
        return False
    reached_us, states, logged = claim.archived_us, (UNCHANGED, UNCHANGED), b""
    try:
        writer = LogWriter(archive.logs, name, claim.series)
        writer.discard_staged()
        moved = await archive.moved_decisions(link, name, claim.series)
        closed = await claim.read(moved.recall)
        if moved.left_out:
            logger.error("%d decisions of %s were in files that are lost", moved.left_out, name)
        if closed.decisions:
            table = archive.with_pseudonyms(
                to_table(closed.decisions, closed.outcomes, closed.offers)
            )
            rows = ClosedRows(table, closed.decisions, closed.outcomes, claim.archived_us)
            counted = (
                await _or_anew(trial_after(link, name, rows, closed.through_us), name),
                await _or_anew(totals_after(link, name, rows), name),
            )
            digests = map(str, table["catalogue"].drop_null().unique())
            catalogues = await read_catalogues(link, name, digests)
            await archive.publish(
                link, writer.stage(table, closed.through_us, catalogues), claim.renew
            )
            await claim.free_keys(closed.decisions)
            states = counted
        reached_us = closed.through_us
        if lost := await unlogged_losses(link, name):
            write_losses(archive.logs, name, claim.series, lost.born, lost.losses)
            logged = lost.revision
            if not closed.decisions:  # The holdout's verdict allows for them too.
                states = UNCHANGED, await _or_anew(totals_after(link, name, None), name)
        if claim.closed_early and not closed.more:  # Its series ends with this step.
            OpenFiles(archive.logs, name, claim.series).delete(lambda *_: True)
        return closed.more
    except ReplacedError:
        return True
    finally:
        await claim.release(reached_us, *states, logged)


async def _or_anew(counting: Awaitable[RunningState], name: str) -> RunningState:
    try:
        return await counting
    except StoreUnavailableError:
        raise
    except Exception:  # The log matters more, and a verdict must not go on with rows missing.
        logger.exception("cannot add up the rows of %s; its verdict or totals start again", name)
        return NO_STATE


async def _look_after(link: Link, archive: Archive, name: str, lag_s: float, due: Due) -> bool:
    if due.erasures:
        await erase_moved(link, archive, name)
    if lag_s < 0:
        await unlist(link, name)
        return False
    is_behind = lag_s > 0 and await archive_step(link, archive, name)
    if due.recalls or (due.buckets and not is_behind):
        return await move_step(link, archive, name) or is_behind
    return is_behind


async def archive_pass(link: Link, archive: Archive) -> bool:
    """One step for each experiment that needs it, so that a busy one cannot starve the others."""
    more = False
    try:
        names = await all_names(link)
        for name in await close_deleted(link, list(await nearly_full(link, names))):
            logger.warning("Redis is nearly full, so the deleted %s takes no more rewards", name)
        more |= await log_catalogues(link, archive)  # first, as decisions refer to these
        due = await read_due(link, names, archive.move_after_s)
        for name, lag in (await archive_lags(link, names)).items():
            try:
                more |= await _look_after(link, archive, name, lag, due.get(name, Due(0, 0, 0)))
            except (OSError, pa.ArrowException, LogError) as error:
                logger.error("cannot write the log of %s; it stays in Redis: %s", name, error)
        more |= await log_events(link, archive)
    except StoreUnavailableError as error:
        logger.warning("cannot archive: %s", error)
    except (OSError, pa.ArrowException, LogError) as error:
        logger.error("cannot write the log of events or items; they stay in Redis: %s", error)
    return more


async def tidy(link: Link, archive: Archive) -> None:
    """Deletes the log's old days, and the files of open decisions that have closed."""
    try:
        days, today = archive.retain_days, datetime.now(UTC).date()
        if days and (count := delete_old_days(archive.logs, days, today)):
            logger.info("deleted %d files of the log that were over %d days old", count, days)
        for name in experiments_in(archive.logs / OPEN_FOLDER):
            await move_step(link, archive, name)
            await clear_closed(link, archive.logs, name)
    except (OSError, pa.ArrowException, LogError, StoreUnavailableError) as error:
        logger.error("cannot delete the old files of the log: %s", error)


async def archive_until(
    stop: asyncio.Event, link: Link, archive: Archive, interval_s: float
) -> None:
    """Makes a pass in each interval, and a last one after `stop` is set."""
    tidy_at = -math.inf
    while not stop.is_set():
        if time.monotonic() >= tidy_at:
            await tidy(link, archive)
            tidy_at = time.monotonic() + _TIDY_PAUSE_S
        if not await archive_pass(link, archive):
            # The other half of the interval is for the pass itself.
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), interval_s / 2)
    await archive_pass(link, archive)
