"""The archiver's side of the store: claim an experiment, read what has closed, release it."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from propense.domain.decision import Decision
from propense.store import keys
from propense.store.archiving.buckets import BucketReader, Closed
from propense.store.audit_trail import deliver
from propense.store.moving.preludes import CLOSING_LUA
from propense.store.moving.stubs import Recall, read_stubs
from propense.store.redis.link import Link
from propense.store.redis.script import Script, in_pieces

LEASE_US = 10_000_000
# A read stops after this long. Over a slow link, archivers could otherwise take the lease from one
# another for ever, with none finishing.
MAX_READ_S = 3.0
MAX_BUCKETS = 1_900

_LAG = Script("archiving/archive_lag")
_ARCHIVED = Script("archiving/archived")
_CLAIM = Script("archiving/archive_claim")
_RENEW = Script("archiving/archive_renew")
_RELEASE = Script("archiving/archive_release", *CLOSING_LUA)
_SWEEP = Script("archiving/archive_sweep")
_CLOSE = Script("archiving/close_early", *CLOSING_LUA)


class RunningState(NamedTuple):
    """A summary of the archived rows, and the sums behind it; see trials.py and totals.py."""

    record: str
    sums: bytes


NO_STATE, UNCHANGED = RunningState("", b""), RunningState("=", b"")


async def archive_lags(link: Link, names: Sequence[str]) -> dict[str, float]:
    """For each experiment, the seconds for which its oldest closed decision has waited.

    One that was deleted, and has nothing left to log, has a negative time. Those on a shard that
    does not answer are left out, so that it cannot hold up the others.
    """
    lags = await link.each([_LAG([keys.meta(name), keys.closing(name)]) for name in names])
    return {name: lag / 1e6 for name, lag in zip(names, lags, strict=True) if isinstance(lag, int)}


class Archived(NamedTuple):
    """How far the archiver has come with an experiment."""

    series: str | None
    archived_us: int
    unmoved_since_us: int  # before which no decision is left to move
    now_us: int
    has_recalls: bool


async def read_archived(link: Link, name: str) -> Archived:
    used = [keys.meta(name), keys.unmoved(name), keys.recalls(name)]
    series, archived, unmoved, now, recalls = await link.one(_ARCHIVED(used))
    return Archived(series and series.decode(), int(archived), unmoved, now, bool(recalls))


async def close_deleted(link: Link, names: Sequence[str]) -> list[str]:
    """Ends the open reward windows of those that have been deleted, and says which had any."""
    replies = await link.each(
        [_CLOSE([keys.meta(n), keys.closing(n), keys.stubs(n)]) for n in names]
    )
    return [name for name, reply in zip(names, replies, strict=True) if reply == 1]


async def unlist(link: Link, name: str) -> None:
    """Stops the jobs from looking after a deleted experiment that has nothing left to log."""
    await deliver(link, [name])
    listings = keys.EXPERIMENTS, keys.CONTEXTUAL, keys.TAKING_EVENTS, keys.ON_CATALOGUES
    await link.all([("SREM", listing, name) for listing in listings])
    if (await archive_lags(link, [name])).get(name, 0) >= 0:  # It has just been made again.
        await link.all([("SADD", listing, name) for listing in listings], durable=True)
    else:
        await link.one(("UNLINK", keys.cold(name), keys.erasures(name)))


@dataclass(frozen=True)
class Claim:
    """The right to archive one experiment, until released or taken over."""

    link: Link
    name: str
    holder: str
    series: str  # tells this Redis's files from those that another wrote to the same folder
    archived_us: int
    sealed_us: int
    seconds: list[int]
    closed_early: bool

    @classmethod
    async def take(cls, link: Link, name: str) -> "Claim | None":
        holder = secrets.token_hex(8)
        used = [keys.meta(name), keys.closing(name)]
        reply = await link.one(_CLAIM(used, holder, LEASE_US, MAX_BUCKETS))
        if reply is None:
            return None
        series, archived, sealed, seconds, closed_early = reply
        times = int(archived), sealed, [*map(int, seconds)]
        return cls(link, name, holder, series.decode(), *times, bool(closed_early))

    async def read(self, recall: Recall) -> Closed:
        """The oldest closed decisions, until they make a large enough file."""
        closed = Closed(self.sealed_us)
        reader = BucketReader(self.link, self.name, self.archived_us, closed, self.renew)
        if len(self.seconds) == MAX_BUCKETS:
            reader.end_at((self.seconds[-1] + 1) * 1_000_000 - 1)
        stubs, through_us = await read_stubs(self.link, self.name, closed.through_us)
        reader.end_at(through_us)
        moved = {second: list(some) for second, some in groupby(stubs, attrgetter("second"))}
        until, with_buckets = time.monotonic() + MAX_READ_S, set(self.seconds)
        for second in sorted({*with_buckets, *moved}):
            if second * 1_000_000 > closed.through_us:
                break
            await reader.read(second, second in with_buckets, moved.get(second, ()), recall)
            if time.monotonic() > until:
                reader.end_at((second + 1) * 1_000_000 - 1)
        return closed

    async def free_keys(self, decisions: Sequence[Decision]) -> None:
        """Frees the keys of decisions that were closed early. Others' have expired by now."""
        if self.closed_early:
            held = [keys.keyed(self.name, one.key) for one in decisions if one.key]
            await self.link.all([("UNLINK", *some) for some in in_pieces(held)])

    async def renew(self) -> bool:
        """Extends the lease. Returns False if another has claimed the experiment since."""
        return bool(await self.link.one(_RENEW([keys.meta(self.name)], self.holder, LEASE_US)))

    async def release(
        self,
        through_us: int,
        trial: RunningState = UNCHANGED,
        totals: RunningState = UNCHANGED,
        losses: bytes = b"",
    ) -> None:
        """Declares that all that closed by `through_us` is in the log, and frees its memory.

        `losses` is the revision of those that have been logged, if any were.
        """
        done = [second for second in self.seconds if (second + 1) * 1_000_000 - 1 <= through_us]
        used = [keys.meta(self.name), keys.closing(self.name)]
        used += [*keys.shared(self.name), keys.trial(self.name), keys.holdout(self.name)]
        used += [keys.stubs(self.name), keys.unmoved(self.name)]
        used += [keys.bucket(self.name, second) for second in done]
        await self.link.one(_RELEASE(used, self.holder, through_us, *trial, *totals, losses, *done))
        while await self.link.one(_SWEEP([keys.meta(self.name), *keys.shared(self.name)])):
            pass
