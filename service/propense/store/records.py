"""How a decision is named and packed while it is open. scripts/common.lua reads the same bytes.

Numbers travel as binary doubles, since Lua prints only 14 digits.
"""

import hashlib
import os
import re
import struct
from typing import NamedTuple

from propense.domain.names import NAME_PATTERN

# A token is the closing time in microseconds and 96 random bits. The time leads to the bucket,
# and still tells a late reward from an unknown one after the bucket has been archived.
TOKEN_BYTES = 20
SLATE_PREFIX = b"s"
REWARD_PREFIX = b"r"

_DECISION_ID = re.compile(rf"({NAME_PATTERN})\.(00[0-9a-f]{{{2 * TOKEN_BYTES - 2}}})")
# version, propensity, lowest reward, highest reward, default reward, window, length of the arm id
_HEAD = struct.Struct("<IdddddH")
# slate field, then the lengths of the key, the context and the features
_BODY = struct.Struct("<13sHII")
_REWARD = struct.Struct("<d8s")


def new_token(closes_at_us: int) -> bytes:
    return closes_at_us.to_bytes(8) + os.urandom(TOKEN_BYTES - 8)


def closes_at_us(token: bytes) -> int:
    return int.from_bytes(token[:8])


def closing_second(token: bytes) -> int:
    return closes_at_us(token) // 1_000_000


def decision_id(experiment: str, token: bytes) -> str:
    return f"{experiment}.{token.hex()}"


def split_decision_id(text: str) -> tuple[str, bytes] | None:
    match = _DECISION_ID.fullmatch(text)
    return (match[1], bytes.fromhex(match[2])) if match else None


class Slate(NamedTuple):
    """What many decisions share (arms, features, policy) as JSON, stored once in a bucket."""

    field: bytes
    document: bytes

    @classmethod
    def of(cls, document: bytes) -> "Slate":
        return cls(SLATE_PREFIX + hashlib.blake2b(document, digest_size=12).digest(), document)


class Head(NamedTuple):
    """The start of a record: all that a reward or a repeated key needs."""

    version: int
    propensity: float
    reward_low: float
    reward_high: float
    default_reward: float
    window_us: float
    arm: str

    def pack(self) -> bytes:
        arm = self.arm.encode()
        return _HEAD.pack(*self[:-1], len(arm)) + arm


class Record(NamedTuple):
    head: Head
    slate_field: bytes
    key: bytes
    context: bytes
    features: bytes  # the drawn arm's, if this decision teaches the linear model; else empty
    # Of each arm; then, under a challenger, the champion's and the challenger's of the drawn one.
    probabilities: bytes


def pack_record(
    head: bytes, slate: Slate, key: bytes, context: bytes, features: bytes, vector: bytes
) -> bytes:
    body = _BODY.pack(slate.field, len(key), len(context), len(features))
    return b"".join((head, body, key, context, features, vector))


def unpack_head(packed: bytes) -> tuple[Head, int]:
    """The head, and the offset at which it ends."""
    fields = _HEAD.unpack_from(packed)
    end = _HEAD.size + fields[-1]
    return Head._make((*fields[:-1], packed[_HEAD.size : end].decode())), end


def unpack_record(packed: bytes) -> Record:
    head, body = unpack_head(packed)
    slate_field, key_length, context_length, features_length = _BODY.unpack_from(packed, body)
    key = body + _BODY.size
    context = key + key_length
    features = context + context_length
    vector = features + features_length
    parts = packed[key:context], packed[context:features], packed[features:vector], packed[vector:]
    return Record(head, slate_field, *parts)


def pack_reward(value: float) -> bytes:
    """With a nonce, by which a resent write knows that the stored reward is its own."""
    return _REWARD.pack(value, os.urandom(8))


def unpack_reward(packed: bytes) -> float:
    return float(_REWARD.unpack(packed)[0])
