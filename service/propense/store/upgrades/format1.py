"""Rewrites the records of state format 1 in the present layout, as a step of the upgrade.

Format 2 could still hold such records. Each rewrite can be repeated, so the step can be too.
"""

import struct
from collections.abc import AsyncIterator
from itertools import chain
from typing import Any

from pydantic_core import from_json, to_json

from propense.domain.decision import TOKEN_BYTES, Decision, Offer
from propense.store import keys
from propense.store.decisions import records
from propense.store.learning.backlog import EVENT, split_entry
from propense.store.redis.link import Link
from propense.store.redis.script import Command

# Version, propensity, lowest, highest and default reward, window, and the length of the arm.
_HEAD = struct.Struct("<IdddddH")
# The offer, and the lengths of the key, the context and the features.
_BODY = struct.Struct("<13sHII")
# After the arms' probabilities: the champion's and the challenger's of the one that was drawn.
_CONTESTED = struct.Struct("<dd")
_OPTIONAL_IN_OFFER = ("model", "challenger_model", "catalogue", "other_probability")
_AT_ONCE = 200


async def rewrite_records(link: Link, name: str) -> None:
    """Rewrites an experiment's open decisions, and those that its learner has yet to read."""
    for second in await link.one(("ZRANGE", keys.closing(name), 0, -1)):
        await _rewrite_bucket(link, name, int(second))
    backlog = keys.backlog(name)
    for place in range(await link.one(("LLEN", backlog))):
        entry = await link.one(("LINDEX", backlog, place))
        if entry.startswith(b"L") and (rewritten := _rewritten_entry(name, entry)) != entry:
            await link.one(("LSET", backlog, place, rewritten), durable=True)


async def _rewrite_bucket(link: Link, name: str, second: int) -> None:
    """A bucket used to hold its decisions' offers too. They move to where all are shared."""
    bucket, (shared, shared_ends) = keys.bucket(name, second), keys.shared(name)
    offers = {}
    async for fields in scan(link, bucket, "?" * records.DIGEST_BYTES):
        for digest, record in fields.items():
            if record.startswith(b"{"):
                record = records.pack_offer(_unpack_offer(record)).record
            offers[digest] = record
            keep = ("ZADD", shared_ends, "GT", f"{second}999999", digest)
            await link.all([keep, ("HSETNX", shared, digest, record)])
    if not offers:
        return
    async for fields in scan(link, bucket, "?" * TOKEN_BYTES):
        decisions = [
            _with_contested(_unpack_decision(name, token, record), offers)
            for token, record in fields.items()
            if not record.startswith(records.TAG)
        ]
        if decisions:
            await link.all(await _key_rewrites(link, name, decisions), durable=True)
            packed = ((one.token, records.pack_decisions([one])) for one in decisions)
            await link.one(("HSET", bucket, *chain(*packed)), durable=True)
    await link.all([("HDEL", bucket, digest) for digest in offers], durable=True)


async def scan(link: Link, key: str, pattern: str) -> AsyncIterator[dict[bytes, bytes]]:
    cursor = None
    while cursor != b"0":
        cursor, flat = await link.one(
            ("HSCAN", key, cursor or 0, "MATCH", pattern, "COUNT", _AT_ONCE)
        )
        yield dict(zip(flat[::2], flat[1::2], strict=True))


async def _key_rewrites(link: Link, name: str, decisions: list[Decision]) -> list[Command]:
    """The commands that give a present summary to each key that still names its decision."""
    keyed = [(keys.keyed(name, one.key), one) for one in decisions if one.key]
    held = await link.all([("GET", key) for key, _ in keyed])
    return [
        ("SET", key, records.pack_summary(one), "XX", "KEEPTTL")
        for (key, one), summary in zip(keyed, held, strict=True)
        if summary and summary.startswith(one.token)
    ]


def _rewritten_entry(name: str, entry: bytes) -> bytes:
    events = [b"L"]
    for kind, reward, token, record, revised in split_entry(entry):
        if not record.startswith(records.TAG):
            record = records.pack_decisions([_unpack_decision(name, token, record)])
        events += EVENT.pack(kind, reward, len(record), token), record, revised
    return b"".join(events)


def _unpack_decision(experiment: str, token: bytes, record: bytes) -> Decision:
    *numbers, arm_length = _HEAD.unpack_from(record)
    body = _HEAD.size + arm_length
    offer, key_length, context_length, features_length = _BODY.unpack_from(record, body)
    key = body + _BODY.size
    context = key + key_length
    features = context + context_length
    vector = features + features_length
    fields: tuple[Any, ...] = (
        *numbers,
        record[_HEAD.size : body].decode(),
        offer,
        record[vector:],
        record[context:features] or b"{}",
        record[key:context].decode() or None,
        record[features:vector] or None,
    )
    return Decision(experiment, token, *fields)


def _with_contested(decision: Decision, offers: dict[bytes, bytes]) -> Decision:
    """Under a challenger, moves the last two probabilities to their own fields."""
    if not records.unpack_offer(offers[decision.offer]).challenger:
        return decision
    vector, contested = decision.probabilities[:-16], decision.probabilities[-16:]
    champion, challenger = _CONTESTED.unpack(contested)
    return decision._replace(
        probabilities=vector, champion_propensity=champion, challenger_propensity=challenger
    )


def _unpack_offer(record: bytes) -> Offer:
    document = from_json(record)
    policy, challenger = document["policy"], document.get("challenger")
    return Offer(
        arms=document["arms"],
        arm_features=to_json(document["arm_features"]),
        policy=policy.pop("type"),
        policy_parameters=to_json(policy),
        floor=document["floor"],
        challenger=challenger and to_json(challenger["policy"]),
        challenger_share=challenger and challenger["share"],
        **{name: document.get(name) for name in _OPTIONAL_IN_OFFER},
    )
