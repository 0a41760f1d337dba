"""Open decisions in Redis: their records, and the writes of /choose and /reward.

The records are derived from domain/decision.py. A decision's is

    TAG, the head, the body, the optional fields, the probabilities

of which scripts/record.lua reads the first three. Their numbers are binary, since Lua prints only
14 digits. format1.py has the records that release 0.1 wrote.
"""

import asyncio
import hashlib
import os
import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from operator import itemgetter
from string import Template
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from propense.domain import limits
from propense.domain.decision import (
    TOKEN_BYTES,
    Decision,
    JsonText,
    Offer,
    Outcome,
    closing_time_us,
    field_types,
)
from propense.store import format1, keys
from propense.store.group_commit import GroupCommit
from propense.store.link import Argument, Command, Link, Script, lua

# The format's number comes first. A record of format 1 began with the experiment's version, which
# would have to pass a billion to spell this.
TAG = b"\x02rec"
# A bucket names a decision by its token, an outcome by this and the token, an offer by its digest.
OUTCOME_PREFIX = b"r"
OFFER_PREFIX = b"s"

# What `DecisionStore.add` replies, unless the key already has an open decision.
STORED = 1
DRAW_AGAIN = 0


class _Lines:
    """Packs a class's fields from `first` on, as a line of JSON each; an empty one for a default.

    A record from before a field was added ends early, and so gives that field its default.
    """

    def __init__(self, kind: Any, first: str) -> None:
        self._start = kind._fields.index(first)
        names, types = kind._fields[self._start :], field_types(kind)
        self._defaults = tuple(map(kind._field_defaults.get, names))
        self._is_json = [types[name] == JsonText for name in names]

    def pack(self, record: tuple[Any, ...]) -> bytes:
        values = record[self._start :]
        if self._is_json[0] and values[1:] == self._defaults[1:]:  # as for most decisions
            return b"" if values[0] == self._defaults[0] else values[0]
        lines = [
            b"" if value == default else value if is_json else to_json(value)
            for value, default, is_json in zip(values, self._defaults, self._is_json, strict=True)
        ]
        return b"\n".join(lines).rstrip(b"\n")

    def unpack(self, packed: bytes) -> list[Any]:
        lines = zip(packed.split(b"\n"), self._defaults, self._is_json, strict=False)
        return [
            default if not line else line if is_json else from_json(line)
            for line, default, is_json in lines
        ]


_NUMBERS = slice(Decision._fields.index("version"), Decision._fields.index("arm"))
_CODES = [{int: "I", float: "d"}[field_types(Decision)[n]] for n in Decision._fields[_NUMBERS]]
_numbers_of = itemgetter(_NUMBERS)
_HEAD = struct.Struct(f"<{''.join(_CODES)}H")  # ends in the length of the arm, which follows
_BODY = struct.Struct("<13s?I")  # the offer, whether it teaches, the optional fields' length
_OUTCOME = struct.Struct("<d8s")  # the reward, and a nonce by which a resent write knows its own
_DECISION_LINES = _Lines(Decision, "context")
_OFFER_LINES = _Lines(Offer, "arms")
_OUTCOME_LINES = _Lines(Outcome, "rewarded")

_RECORD_LUA = Template(lua("counts") + lua("record")).substitute(
    tag="".join(f"\\{byte}" for byte in TAG),
    head=f"{_HEAD.format}c0",
    head_fields=", ".join(f"read.{name}" for name in (*Decision._fields[_NUMBERS], "arm")),
)
_DECIDE = Script("decide", _RECORD_LUA)
_REWARD = Script("reward", _RECORD_LUA)


class PackedOffer(NamedTuple):
    """An offer's record, which each bucket holds once for all its decisions."""

    digest: bytes
    record: bytes


def pack_offer(offer: Offer) -> PackedOffer:
    record = TAG + _OFFER_LINES.pack(offer)
    return PackedOffer(OFFER_PREFIX + hashlib.blake2b(record, digest_size=12).digest(), record)


def unpack_offer(record: bytes) -> Offer:
    if not record.startswith(TAG):
        return format1.unpack_offer(record)
    return Offer(*_OFFER_LINES.unpack(record[len(TAG) :]))


@lru_cache(maxsize=16)
def _in_format_1(offer: PackedOffer) -> PackedOffer:
    return offer._replace(record=format1.pack_offer(unpack_offer(offer.record)))


def pack_decision(decision: Decision) -> bytes:
    arm, optional = decision.arm.encode(), _DECISION_LINES.pack(decision)
    head = _HEAD.pack(*_numbers_of(decision), len(arm))
    body = _BODY.pack(decision.offer, decision.features is not None, len(optional))
    return b"".join((TAG, head, arm, body, optional, decision.probabilities))


def unpack_decision(experiment: str, token: bytes, record: bytes) -> Decision:
    if not record.startswith(TAG):
        return format1.unpack_decision(experiment, token, record)
    head, body = _unpack_head(record, len(TAG))
    offer, _, length = _BODY.unpack_from(record, body)
    end = body + _BODY.size + length
    optional = _DECISION_LINES.unpack(record[end - length : end]) if length else ()
    fields: tuple[Any, ...] = (*head, offer, record[end:], *optional)
    return Decision(experiment, token, *fields)


def decision_from_head(experiment: str, held: bytes) -> Decision:
    """The decision whose token and head a script has replied, without its other fields."""
    return Decision(experiment, held[:TOKEN_BYTES], *_unpack_head(held, TOKEN_BYTES)[0])


def _unpack_head(record: bytes, start: int) -> tuple[list[Any], int]:
    head = list(_HEAD.unpack_from(record, start))
    end = start + _HEAD.size + head[-1]
    head[-1] = record[start + _HEAD.size : end].decode()
    return head, end


def unpack_outcome(record: bytes) -> Outcome:
    return Outcome(_OUTCOME.unpack_from(record)[0], *_OUTCOME_LINES.unpack(record[_OUTCOME.size :]))


class DecisionStore:
    """Writes decisions and outcomes. Each future is done once Redis holds the write."""

    def __init__(self, link: Link, on_batch: Callable[[int], None]) -> None:
        self._submit = GroupCommit(link, on_batch).submit

    def add(
        self, decision: Decision, offer: PackedOffer, replaces: bytes, state_format: int
    ) -> "asyncio.Future[Any]":
        """Stores a decision. Replies STORED, DRAW_AGAIN, or the key's open token and head.

        `replaces` is the token of an open decision that the key is to give up.
        """
        if state_format > 1:
            record = pack_decision(decision)
        else:
            record = format1.pack_decision(decision)
            offer = _in_format_1(offer)
        second = closing_time_us(decision.token) // 1_000_000
        write = decision.token, record, decision.key, replaces, offer
        return self._submit((_decide, decision.experiment, second), write)

    def add_outcome(self, experiment: str, token: bytes, outcome: Outcome) -> "asyncio.Future[Any]":
        """Stores an outcome.

        Replies recorded, duplicate, late, unknown, or [token and head]. The last is for a reward
        outside the decision's range.
        """
        record = _OUTCOME.pack(outcome.reward, os.urandom(8)) + _OUTCOME_LINES.pack(outcome)
        return self._submit((_reward, experiment), (token, record))

    def find(self, experiment: str, key: str) -> "asyncio.Future[Any]":
        """Replies the token and the head of the key's open decision, or None."""
        return self._submit((_find, experiment), key)


def _decide(
    name: str, second: int, batch: Sequence[tuple[bytes, bytes, str | None, bytes, PackedOffer]]
) -> Command:
    used = [*keys.statistics(name), keys.closing(name), keys.bucket(name, second)]
    offers = dict(write[-1] for write in batch)
    arguments: list[Argument] = [second, limits.REMEMBERED_ARMS, len(offers)]
    for offer in offers.items():
        arguments += offer
    for token, record, key, replaces, _ in batch:
        if key:
            used.append(keys.sticky(name, key))
        arguments += token, record, (replaces or token) if key else b""
    return _DECIDE(used, *arguments)


def _reward(name: str, batch: Sequence[tuple[bytes, bytes]]) -> Command:
    buckets = (keys.bucket(name, closing_time_us(token) // 1_000_000) for token, _ in batch)
    return _REWARD([*keys.statistics(name), *buckets], *(part for pair in batch for part in pair))


def _find(name: str, batch: Sequence[str]) -> Command:
    return ("MGET", *(keys.sticky(name, key) for key in batch))
