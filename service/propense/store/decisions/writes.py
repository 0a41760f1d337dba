"""The writes of /choose, /reward and /activate, each of which joins a group commit."""

import asyncio
import os
import struct
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from string import Template
from typing import Any, NamedTuple

from pydantic_core import to_json

from propense.domain import limits
from propense.domain.decision import Decision, closing_time_us
from propense.domain.errors import TooLargeError
from propense.domain.messages import RewardRequest
from propense.domain.public import PUBLIC_ID
from propense.domain.stays import Origin
from propense.store import keys
from propense.store.decisions import records
from propense.store.decisions.outcomes import pack_reward
from propense.store.decisions.records import RECORD_LUA, PackedOffer
from propense.store.moving.preludes import COLD_LUA, STUBS_LUA
from propense.store.redis.group_commit import GroupCommit
from propense.store.redis.link import Link
from propense.store.redis.memory import ROOM_LUA
from propense.store.redis.script import Argument, Run, SharedScript, in_pieces, lua

# What `DecisionStore.add` replies, unless the key or the unit already has arms.
STORED = 1
DRAW_AGAIN = 0
NO_ROOM = 2

_UNITS, _LOST = lua("decisions/units"), lua("decisions/lost")
_VISITS, _CAPS = lua("decisions/visits"), lua("decisions/caps")
_KEY_SAMPLE = Template(lua("decisions/key_sample")).substitute(keys_sampled=limits.KEYS_SAMPLED)
_STANDING = lua("decisions/standing")
_STORING = *STUBS_LUA, ROOM_LUA, _UNITS, _KEY_SAMPLE, _VISITS, _CAPS, _STANDING
_OUTCOMES = *STUBS_LUA, _UNITS, _LOST, _STANDING, lua("decisions/outcomes")
REWARDING_LUA = *_OUTCOMES, Template(lua("decisions/rewarding")).substitute(public_id=PUBLIC_ID)
_DECIDE = SharedScript("decisions/decide", *_STORING, lua("decisions/storing"))
_ACTIVATE = SharedScript("decisions/activate", *_OUTCOMES)
_REWARD = SharedScript("decisions/reward", *REWARDING_LUA)
_FIND = SharedScript("decisions/find_keyed", *COLD_LUA)
_LOSE_KEYED = SharedScript("decisions/lose_keyed", RECORD_LUA, _LOST, _KEY_SAMPLE)

_FLAGS = struct.Struct("<BI")
_HAS_KEY, _HAS_UNIT, _HAS_PLACE = 1, 2, 4
_Write = tuple[Decision, bytes, bytes, int, bytes, Sequence[tuple[bytes, bytes]]]


def random_pieces(size: int) -> Iterator[bytes]:
    """Endless random bytes, this many at a time. A system call for each would be slow."""
    while True:
        pool = os.urandom(size * 512)
        yield from [pool[start : start + size] for start in range(0, len(pool), size)]


class Held(NamedTuple):
    """The arms that a key or a sticky unit already has, as decisions with only their terms."""

    by: str  # key, unit, or unseen for a unit that has yet to see them
    page: list[Decision]
    origin: Origin  # of a key's, only the token and the version are known

    @classmethod
    def of(cls, experiment: str, reply: list[bytes]) -> "Held":
        by, summary, *packed = reply
        page = records.unpack_summary(experiment, summary)
        origin = Origin.unpack(*packed) if packed else Origin(page[0].token, page[0].version)
        return cls(by.decode(), page, origin)

    @property
    def release(self) -> bytes:
        """Added to a write's `replaces`, it tells Redis that the worker knows of these arms."""
        return self.origin.token + {"key": b"k", "unit": b"1", "unseen": b"0"}[self.by]


class DecisionStore:
    """Writes decisions and outcomes. Each future is done once Redis holds the write."""

    def __init__(self, link: Link, on_batch: Callable[[int], None]) -> None:
        self._link = link
        self._submit = GroupCommit(link, on_batch).submit
        self._nonces = random_pieces(8)

    def add(
        self,
        page: Sequence[Decision],
        offers: Sequence[PackedOffer],
        replaces: bytes,
        holdout_place: bytes = b"",
        spent: int = 0,
    ) -> "asyncio.Future[Any]":
        """Stores a page. Replies STORED, DRAW_AGAIN, NO_ROOM, or what `Held.of` takes.

        `spent` has a bit for each capped arm that was left out. If more had to be, the reply is
        the negative of their bits.
        """
        first = page[0]
        shared: Sequence[tuple[bytes, bytes]] = offers
        if len(page) == 1 and len(first.probabilities) <= records.LONGEST_OWN_VECTOR:
            record = records.pack_decisions(page)
        else:
            page, vectors = records.sharing_vectors(page)
            record, shared = records.pack_decisions(page), [*offers, *vectors]
            if sum(map(len, dict(shared).values())) > limits.DECISION_BYTES:
                raise TooLargeError(
                    "slots: each that excludes other arms keeps its own copy of the features, and "
                    f"together they pass {limits.DECISION_BYTES} bytes; send fewer features"
                )
        second = closing_time_us(first.token) // 1_000_000
        write = first, record, holdout_place, spent, replaces, shared
        return self._submit((_DECIDE, _decide, first.experiment, second), write)

    def reward(self, experiment: str, token: bytes, sent: RewardRequest) -> "asyncio.Future[Any]":
        """Stores a reward. rewarding.lua lists the replies."""
        details = sent.slot, sent.arm, sent.metric, sent.reward_id
        packed = to_json([one or False for one in details]) if any(details) else b""
        write = token, pack_reward(sent.reward, next(self._nonces)), packed
        return self._submit((_REWARD, _reward, experiment), write)

    def activate(
        self, experiment: str, token: bytes, *, if_seen: bool = False
    ) -> "asyncio.Future[Any]":
        """Replies recorded, duplicate, late or unknown.

        With `if_seen`, it does nothing unless a sticky unit has already seen the decision's arms.
        """
        write = token, next(self._nonces) + b"seen" * if_seen
        return self._submit((_ACTIVATE, _activate, experiment), write)

    async def read(self, one: Decision) -> tuple[list[Decision], list[PackedOffer]] | None:
        """An open decision whole, with those of its other slots and their offers."""
        bucket = keys.bucket(one.experiment, closing_time_us(one.token) // 1_000_000)
        if not (record := await self._link.one(("HGET", bucket, one.token))):
            return None
        page = records.unpack_decisions(one.experiment, one.token, record)
        found = await read_shared(self._link, one.experiment, digests_of(page))
        if found is None:
            return None
        for place, decision in enumerate(page):
            if records.shares_vector(decision):
                vector = records.unpack_vector(found[decision.probabilities])
                page[place] = decision._replace(probabilities=vector)
        return page, [PackedOffer(decision.offer, found[decision.offer]) for decision in page]

    def find(self, experiment: str, key: str) -> "asyncio.Future[Any]":
        """Replies the token of the key's open decision, or None."""
        return self._submit((_FIND, _find, experiment), key)

    def lose(self, experiment: str, key: str, sent: RewardRequest) -> "asyncio.Future[Any]":
        """Counts a reward for a key that has no open decision as late, if the key once had one."""
        return self._submit((_LOSE_KEYED, _lose, experiment), (key, sent.reward, sent.metric or ""))


def digests_of(decisions: Sequence[Decision]) -> set[bytes]:
    """The digests of the offers and long vectors that these stored decisions refer to."""
    vectors = {one.probabilities for one in filter(records.shares_vector, decisions)}
    return {one.offer for one in decisions} | vectors


async def read_shared(
    link: Link, name: str, digests: Collection[bytes]
) -> dict[bytes, bytes] | None:
    """What some decisions refer to, or None if they have been archived meanwhile."""
    found: dict[bytes, bytes] = {}
    for some in in_pieces(list(digests)):
        values = await link.one(("HMGET", keys.shared(name)[0], *some))
        found |= {digest: value for digest, value in zip(some, values, strict=True) if value}
    return found if len(found) == len(digests) else None


def _decide(name: str, second: int, batch: Sequence[_Write]) -> Run:
    used = [*keys.for_deciding(name), keys.bucket(name, second)]
    shared = dict(chain.from_iterable([write[-1] for write in batch]))
    # As one argument, since a script can be handed only a few thousand.
    packed = b"".join(
        [digest + len(one).to_bytes(4, "little") + one for digest, one in shared.items()]
    )
    arguments: list[Argument] = [limits.REMEMBERED_ARMS, second, packed]
    for first, record, place, spent, replaces, _ in batch:
        flags = _HAS_PLACE if place else 0
        if first.key:
            used.append(keys.keyed(name, first.key))
            flags += _HAS_KEY
        if first.unit:
            used.append(keys.visits(name, first.unit))
            flags += _HAS_UNIT
        arguments += first.token, record, _FLAGS.pack(flags, spent) + place + replaces
    return used, arguments


def _buckets(name: str, batch: Sequence[tuple[bytes, ...]]) -> list[str]:
    return [keys.bucket(name, closing_time_us(write[0]) // 1_000_000) for write in batch]


def _reward(name: str, batch: Sequence[tuple[bytes, ...]]) -> Run:
    used = [*keys.for_deciding(name), *_buckets(name, batch)]
    return used, [limits.REWARDS, *chain.from_iterable(batch)]


def _activate(name: str, batch: Sequence[tuple[bytes, ...]]) -> Run:
    used = [*keys.for_deciding(name), *_buckets(name, batch)]
    return used, [limits.REMEMBERED_ARMS, *chain.from_iterable(batch)]


def _find(name: str, batch: Sequence[str]) -> Run:
    return [keys.cold(name), *(keys.keyed(name, key) for key in batch)], ()


def _lose(name: str, batch: Sequence[tuple[str, float, str]]) -> Run:
    used = [*keys.for_deciding(name), *(keys.keyed(name, key) for key, _, _ in batch)]
    return used, [str(part) for write in batch for part in write[1:]]
