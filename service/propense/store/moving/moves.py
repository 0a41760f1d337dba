"""The archiver's side of a move: read the decisions that are old enough, and leave their stubs."""

import struct
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import attrgetter
from typing import NamedTuple

from propense.domain.decision import (
    RETRY_KEY_PREFIX,
    TOKEN_BYTES,
    Decision,
    Offer,
    closing_time_us,
)
from propense.store import keys
from propense.store.archiving.buckets import BucketReader, Closed
from propense.store.archiving.closed import MAX_BUCKETS, MAX_READ_S, Claim
from propense.store.decisions.outcomes import token_of
from propense.store.moving.preludes import STUBS_LUA
from propense.store.redis.link import Link
from propense.store.redis.script import Argument, Script, in_pieces, lua

_DUE = Script("moving/due")
_PLAN = Script("moving/plan_move")
_MOVE = Script("moving/move", *STUBS_LUA, lua("moving/closing"))
_FINISH = Script("moving/finish_move")
_PLACES = struct.Struct(f"<{TOKEN_BYTES}sHHH?")
_MOVES_AT_ONCE = 200
# A decision is moved only if that leaves it out of Redis for a quarter as long as it was in.
_LEAST_WINDOW_PER_AGE = 1.25


class Due(NamedTuple):
    """What the archiver has to do for an experiment's open decisions."""

    buckets: int
    recalls: int
    erasures: int


def _limits_us(age_s: float) -> tuple[int, int]:
    """The age at which decisions move, and the longest window that is too short for that."""
    return round(age_s * 1e6), round(age_s * _LEAST_WINDOW_PER_AGE * 1e6)


async def read_due(link: Link, names: Sequence[str], age_s: float) -> dict[str, Due]:
    """Experiments on a shard that does not answer are left out."""
    used = ([keys.meta(n), keys.unmoved(n), keys.recalls(n), keys.erasures(n)] for n in names)
    replies = await link.each([_DUE(some, *_limits_us(age_s)) for some in used])
    return {n: Due(*one) for n, one in zip(names, replies, strict=True) if isinstance(one, list)}


class _Page(NamedTuple):
    slots: list[Decision]
    shared: list[bytes]  # the digests of its offers and long vectors
    fields: list[bytes]  # the names of its others in its bucket
    stays_whole: bool


@dataclass
class Move:
    """All the open decisions that were made since the last move, and by `through_us`."""

    claim: Claim
    through_us: int
    more: bool = False
    offers: dict[bytes, Offer] = field(default_factory=dict)
    _pages: list[_Page] = field(default_factory=list)
    _longest_left_us: int = 0  # of the windows that are too short

    @classmethod
    async def read(cls, claim: Claim, age_s: float) -> "Move":
        """Up to a file's worth of the decisions that are at least this old."""
        name, (age_us, short_us) = claim.name, _limits_us(age_s)
        plan = _PLAN([keys.meta(name), keys.unmoved(name)], age_us, short_us, MAX_BUCKETS)
        after_us, through_us, listed = await claim.link.one(plan, durable=True)
        move, seconds_of = cls(claim, through_us), defaultdict(list)
        for second, window_us in (map(int, one.split()) for one in listed):
            seconds_of[window_us].append(second)
        if len(listed) == MAX_BUCKETS:
            move._end_at(second * 1_000_000 - window_us - 1)
        for window_us, seconds in seconds_of.items():
            if window_us > short_us:
                await move._read_window(int(after_us), window_us, seconds)
            else:
                move._longest_left_us = max(move._longest_left_us, window_us)
        move._pages = [one for one in move._pages if one.slots[0].timestamp <= move.through_us]
        return move

    @property
    def decisions(self) -> list[Decision]:
        return [decision for page in self._pages for decision in page.slots]

    def _end_at(self, time_us: int) -> None:
        if time_us < self.through_us:
            self.through_us, self.more = time_us, True

    async def _read_window(self, after_us: int, window_us: int, seconds: Sequence[int]) -> None:
        claim, found = self.claim, Closed(self.through_us + window_us)
        after_us = max(after_us + window_us, claim.archived_us)
        reader = BucketReader(claim.link, claim.name, after_us, found, claim.renew)
        until, fields_of = time.monotonic() + MAX_READ_S, defaultdict(list)
        for second in seconds:
            if second * 1_000_000 > found.through_us:
                break
            await reader.read(second)
            for name in reader.fields:
                if len(name) > TOKEN_BYTES:
                    fields_of[token_of(name)].append(name)
            if time.monotonic() > until:
                reader.end_at((second + 1) * 1_000_000 - 1)
        self._end_at(found.through_us - window_us)
        self.offers |= found.offers
        row = 0
        for token, group in groupby(found.decisions, attrgetter("token")):
            is_shown, row = found.outcomes[row].shown, row + len(slots := list(group))
            if (first := slots[0]).window_us == window_us:
                vectors = filter(None, (found.vectors.get((token, at)) for at in range(len(slots))))
                # Showing a sticky unit's page binds it, and starts a stay from the whole record.
                stays_whole = first.stays_whole or bool(first.sticky and not is_shown)
                shared = [*(one.offer for one in slots), *vectors]
                self._pages.append(_Page(slots, shared, fields_of[token], stays_whole))

    async def finish(self) -> bool:
        """Leaves stubs, now that the decisions are in files. False if the lease has been taken."""
        link, name, holder = self.claim.link, self.claim.name, self.claim.holder
        for pages in in_pieces([one for one in self._pages if not one.stays_whole], _MOVES_AT_ONCE):
            places = {key: at for at, key in enumerate(keys.for_deciding(name), 1)}
            packed = [_packed(page, places) for page in pages]
            if not (
                await link.one(_MOVE(list(places), holder, *packed)) and await self.claim.renew()
            ):
                return False
        used = [keys.meta(name), keys.unmoved(name), *keys.shared(name)]
        for some in in_pieces(self._shared(), 500):
            await link.one(_FINISH(used, holder, "", self._longest_left_us, *chain(*some)))
        return bool(await link.one(_FINISH(used, holder, self.through_us, self._longest_left_us)))

    def _shared(self) -> list[tuple[Argument, ...]]:
        """What finish_move.lua needs of each offer and vector."""
        windows: dict[bytes, int] = {}
        pins: dict[bytes, int] = {}
        for page in self._pages:
            first = page.slots[0]
            if self.offers[first.offer].window_s:  # Older offers may have decisions of any window.
                windows |= dict.fromkeys(page.shared, int(first.window_us))
                pins |= dict.fromkeys(page.shared * page.stays_whole, first.closed_at)
        return [
            (digest, window_us, self.through_us + window_us, pins.get(digest, 0))
            for digest, window_us in windows.items()
        ]


def _packed(page: _Page, places: dict[str, int]) -> bytes:
    """A page as move.lua takes it. The keys that it names are added to `places`."""
    first, name = page.slots[0], page.slots[0].experiment
    used = (
        keys.bucket(name, closing_time_us(first.token) // 1_000_000),
        first.key and keys.keyed(name, first.key),
        first.unit and keys.visits(name, first.unit),
    )
    at = (places.setdefault(key, len(places) + 1) if key else 0 for key in used)
    keeps_key = not (first.key or "").startswith(RETRY_KEY_PREFIX)
    names = (len(one).to_bytes(2, "little") + one for one in page.fields)
    return b"".join([_PLACES.pack(first.token, *at, keeps_key), *names])
