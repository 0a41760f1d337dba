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
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from propense.domain.errors import LogError, StoreUnavailableError
from propense.domain.units import AS_THEY_ARE, Pseudonyms
from propense.jobs.closed_rows import ClosedRows
from propense.jobs.event_log import log_events
from propense.jobs.totals import totals_after
from propense.jobs.trials import trial_after
from propense.log.format import SCHEMA, to_table
from propense.log.losses import write_losses
from propense.log.storage.locations import Location
from propense.log.write.fingerprints import keep_fingerprints
from propense.log.write.retention import delete_old_days
from propense.log.write.staging import ReplacedError
from propense.log.write.writer import LogWriter
from propense.store.archiving.buckets import Closed
from propense.store.archiving.closed import (
    NO_STATE,
    UNCHANGED,
    Claim,
    RunningState,
    archive_lags,
    close_deleted,
    unlist,
)
from propense.store.erasure.fingerprints import read_fingerprints
from propense.store.experiments.reading import all_names
from propense.store.redis.link import Link
from propense.store.redis.memory import nearly_full
from propense.store.trained.models import read_catalogues
from propense.store.verdicts.losses import unlogged_losses

logger = logging.getLogger(__name__)

_RETENTION_PAUSE_S = 3600


@dataclass(frozen=True)
class Archive:
    """Where the log is, and what is to be kept there."""

    logs: Location
    pseudonyms: Pseudonyms = AS_THEY_ARE
    retain_days: int | None = None


async def archive_step(link: Link, archive: Archive, name: str) -> bool:
    """Archives up to a file's worth of one experiment, and says whether more is waiting."""
    claim = await Claim.take(link, name)
    if claim is None:
        return False
    reached_us, states, logged = claim.archived_us, (UNCHANGED, UNCHANGED), b""
    try:
        writer = LogWriter(archive.logs, name, claim.series)
        writer.discard_staged()
        closed = await claim.read()
        if closed.decisions:
            table = _table_of(closed, archive.pseudonyms)
            rows = ClosedRows(table, closed.decisions, closed.outcomes, claim.archived_us)
            counted = (
                await _or_anew(trial_after(link, name, rows, closed.through_us), name),
                await _or_anew(totals_after(link, name, rows), name),
            )
            digests = map(str, table["catalogue"].drop_null().unique())
            catalogues = await read_catalogues(link, name, digests)
            if not await claim.renew():
                return False  # A successor may have deleted buckets while they were being read.
            # Workers may have been given a new secret since this archiver started.
            in_use = await read_fingerprints(link) | archive.pseudonyms.fingerprints
            keep_fingerprints(archive.logs, in_use)
            for file in writer.stage(table, closed.through_us, catalogues):
                # Staged before this check, the file is swept by whoever claims after it.
                with file.deleted_on_failure():
                    if not await claim.renew():
                        raise ReplacedError("the lease has been taken")
                file.publish()
            await claim.free_keys(closed.decisions)
            states = counted
        reached_us = closed.through_us
        if lost := await unlogged_losses(link, name):
            write_losses(archive.logs, name, claim.series, lost.born, lost.losses)
            logged = lost.revision
            if not closed.decisions:  # The holdout's verdict allows for them too.
                states = UNCHANGED, await _or_anew(totals_after(link, name, None), name)
        return closed.more
    except ReplacedError:
        return True
    finally:
        await claim.release(reached_us, *states, logged)


def _table_of(closed: Closed, pseudonyms: Pseudonyms) -> pa.Table:
    table = to_table(closed.decisions, closed.outcomes, closed.offers)
    if pseudonyms.secret:
        units = [one.unit and pseudonyms.of(one.unit) for one in closed.decisions]
        table = table.set_column(
            SCHEMA.get_field_index("unit"), "unit", pa.array(units, pa.string())
        )
    return table


async def _or_anew(counting: Awaitable[RunningState], name: str) -> RunningState:
    try:
        return await counting
    except StoreUnavailableError:
        raise
    except Exception:  # The log matters more, and a verdict must not go on with rows missing.
        logger.exception("cannot add up the rows of %s; its verdict or totals start again", name)
        return NO_STATE


async def archive_pass(link: Link, archive: Archive) -> bool:
    """One step for each experiment that needs it, so that a busy one cannot starve the others."""
    more = False
    try:
        names = await all_names(link)
        for name in await close_deleted(link, list(await nearly_full(link, names))):
            logger.warning("Redis is nearly full, so the deleted %s takes no more rewards", name)
        for name, lag in (await archive_lags(link, names)).items():
            try:
                if lag > 0:
                    more |= await archive_step(link, archive, name)
                elif lag < 0:
                    await unlist(link, name)
            except (OSError, pa.ArrowException, LogError) as error:
                logger.error("cannot write the log of %s; it stays in Redis: %s", name, error)
        more |= await log_events(link, archive.logs, archive.pseudonyms)
    except StoreUnavailableError as error:
        logger.warning("cannot archive: %s", error)
    except (OSError, pa.ArrowException, LogError) as error:
        logger.error("cannot write the log of events; they stay in Redis: %s", error)
    return more


def _apply_retention(archive: Archive) -> None:
    try:
        days, today = archive.retain_days, datetime.now(UTC).date()
        if days and (count := delete_old_days(archive.logs, days, today)):
            logger.info("deleted %d files of the log that were over %d days old", count, days)
    except OSError as error:
        logger.error("cannot delete the old days of the log: %s", error)


async def archive_until(
    stop: asyncio.Event, link: Link, archive: Archive, interval_s: float
) -> None:
    """Makes a pass in each interval, and a last one after `stop` is set."""
    retention_due_at = -math.inf
    while not stop.is_set():
        if time.monotonic() >= retention_due_at:
            _apply_retention(archive)
            retention_due_at = time.monotonic() + _RETENTION_PAUSE_S
        if not await archive_pass(link, archive):
            # The other half of the interval is for the pass itself.
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), interval_s / 2)
    await archive_pass(link, archive)
