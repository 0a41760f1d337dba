"""The records of open decisions in Redis, which are derived from domain/decision.py.

A request's record is TAG, a part for each slot, and then each slot's probabilities. A part is

    the head, the terms, the body, the optional fields

of which record.lua reads the first three. Their numbers are binary, since Lua prints only
14 digits.

What many decisions have in common is stored once, under a digest: their offer, and a long vector of
probabilities. Decisions with different windows share neither, so that finish_move.lua can tell
when one is free.
"""

import hashlib
import struct
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import itemgetter, ne
from string import Template
from typing import Any, NamedTuple, get_args

from msgspec.json import encode as to_json
from pydantic_core import from_json

from propense.domain.decision import (
    TOKEN_BYTES,
    Aggregation,
    Decision,
    JsonText,
    Offer,
    Source,
    field_types,
)
from propense.store import keys
from propense.store.redis.script import lua

# The number is that of the format in which this layout began.
TAG = b"\x02rec"
# Begins a large offer. Its metrics' line follows, for the scripts, and then all of it compressed.
_COMPRESSED = b"\x02zip"
_COMPRESSED_FROM = 4096
# A longer vector is shared. Its digest stands in its place, at a length that no vector can have.
LONGEST_OWN_VECTOR, _VECTOR_PREFIX, DIGEST_BYTES = 512, b"v", 13
OFFER_PREFIX = b"s"


class _Lines:
    """Packs a class's fields from `first` to `end`, each a line of JSON, or empty for a default.

    A record from before a field was added ends early, and so gives that field its default.
    """

    def __init__(self, kind: Any, first: str, end: str | None = None) -> None:
        self.fields = slice(kind._fields.index(first), kind._fields.index(end) if end else None)
        names, types = kind._fields[self.fields], field_types(kind)
        self.defaults = tuple(map(kind._field_defaults.get, names))
        self._places, self._empty = range(len(names)), [b""] * len(names)
        self._is_json = [types[name] == JsonText for name in names]

    def pack(self, record: tuple[Any, ...]) -> bytes:
        values, lines = record[self.fields], self._empty.copy()
        for place in compress(self._places, map(ne, values, self.defaults)):
            lines[place] = values[place] if self._is_json[place] else to_json(values[place])
        return b"\n".join(lines).rstrip(b"\n")

    def unpack(self, packed: bytes) -> tuple[Any, ...]:
        if not packed:
            return self.defaults
        lines = zip(packed.split(b"\n"), self.defaults, self._is_json, strict=False)
        found = [
            default if not line else line if is_json else from_json(line)
            for line, default, is_json in lines
        ]
        return (*found, *self.defaults[len(found) :])


def _fields(first: str, end: str | None = None) -> slice:
    return slice(Decision._fields.index(first), Decision._fields.index(end) if end else None)


_NUMBERS = _fields("version", "arm")
_BEFORE_VECTOR, _AFTER_VECTOR = _fields("version", "probabilities"), _fields("context")
_numbers_of, _terms_of = itemgetter(_NUMBERS), itemgetter(_fields("source", "sticky"))
_CODES = [{int: "I", float: "d"}[field_types(Decision)[n]] for n in Decision._fields[_NUMBERS]]
_SOURCES, _AGGREGATIONS = get_args(Source), get_args(Aggregation)
_HEAD = struct.Struct(f"<{''.join(_CODES)}H")  # ends in the length of the arm, which follows
_TERMS = struct.Struct("<BB??H")  # ends in the length of the slot, which follows
# The offer, whether it teaches, and whether a part follows. Then the lengths of the probabilities,
# the optional fields and `sticky`, which comes next.
_BODY = struct.Struct("<13s??IIB")
# A sticky unit's entry begins so; see units.lua.
BINDING = struct.Struct("<cdB")
_DECISION_LINES = _Lines(Decision, "context", "source")
_optional_of = itemgetter(_DECISION_LINES.fields)
_OFFER_LINES = _Lines(Offer, "arms")
# Only the first slot's part has these.
_SHARED = ("context", "key", "unit", "drawn_by", "draw_id", "prior", "entry_prior")

RECORD_LUA = Template(lua("experiments/counts") + lua("decisions/record")).substitute(
    tag="".join(f"\\{byte}" for byte in TAG),
    head=f"{_HEAD.format}c0",
    head_numbers=", ".join(f"part.{name}" for name in Decision._fields[_NUMBERS]),
    deciding_keys=len(keys.for_deciding("")),
    compressed="".join(f"\\{byte}" for byte in _COMPRESSED),
    sources=", ".join(map(repr, _SOURCES)),
    aggregations=", ".join(map(repr, _AGGREGATIONS)),
    lines_before_metrics=Offer._fields.index("metric_definitions"),
)


class PackedOffer(NamedTuple):
    """An offer's record, which Redis holds once for all its decisions."""

    digest: bytes
    record: bytes


def pack_offer(offer: Offer) -> PackedOffer:
    record = TAG + _OFFER_LINES.pack(offer)
    if len(record) >= _COMPRESSED_FROM:
        return _compressed_offer(record, offer.metric_definitions or b"")
    return PackedOffer(_digest(OFFER_PREFIX, record), record)


@lru_cache(maxsize=8)
def _compressed_offer(record: bytes, metrics: bytes) -> PackedOffer:
    packed = b"%b%b\n%b" % (_COMPRESSED, metrics, _deflated(record, 1))
    return PackedOffer(_digest(OFFER_PREFIX, record), packed)


def _deflated(content: bytes, level: int) -> bytes:
    """With tables no larger than it needs, since clearing those takes longer than a short text."""
    bits = min(max(len(content).bit_length(), 9), 15)
    deflater = zlib.compressobj(level, zlib.DEFLATED, bits, bits - 7)
    return deflater.compress(content) + deflater.flush()


def _digest(prefix: bytes, content: bytes) -> bytes:
    return prefix + hashlib.blake2b(content, digest_size=DIGEST_BYTES - 1).digest()


def _expanded(record: bytes) -> bytes:
    is_compressed = record.startswith(_COMPRESSED)
    return zlib.decompress(record.partition(b"\n")[2]) if is_compressed else record


def unpack_offer(record: bytes) -> Offer:
    return Offer(*_OFFER_LINES.unpack(_expanded(record)[len(TAG) :]))


@lru_cache(maxsize=16)
def arms_of(offer: PackedOffer) -> Sequence[str]:
    """Its arms, which are its first line, without the cost of unpacking the rest."""
    record = _expanded(offer.record)
    return tuple(from_json(record[len(TAG) : record.index(b"\n")]))


def sharing_vectors(page: Sequence[Decision]) -> tuple[list[Decision], list[tuple[bytes, bytes]]]:
    """The decisions with a digest for each long vector, and what to store under those."""
    decisions, vectors = [], []
    for one in page:
        if len(one.probabilities) > LONGEST_OWN_VECTOR:
            vectors.append(_shared_vector(one.probabilities, one.offer))
            one = one._replace(probabilities=vectors[-1][0])
        decisions.append(one)
    return decisions, vectors


@lru_cache(maxsize=128)
def _shared_vector(vector: bytes, offer: bytes) -> tuple[bytes, bytes]:
    # Numbers that all differ would not shrink.
    has_repeats = len(set(memoryview(vector)[:256].cast("Q"))) < 24
    return _digest(_VECTOR_PREFIX, offer + vector), _deflated(vector, int(has_repeats))


def shares_vector(decision: Decision) -> bool:
    return len(decision.probabilities) == DIGEST_BYTES


def unpack_vector(shared: bytes) -> bytes:
    return zlib.decompress(shared)


@lru_cache(maxsize=1024)
def _pack_terms(source: str, aggregation: str, clips: bool, deferred: bool, slot: str) -> bytes:
    name, codes = (slot or "").encode(), (_SOURCES.index(source), _AGGREGATIONS.index(aggregation))
    return _TERMS.pack(*codes, clips, deferred, len(name)) + name


def pack_decisions(page: Sequence[Decision]) -> bytes:
    """The record of a request's decisions. Those after the first need none of the shared fields."""
    parts, vectors, last = [TAG], [], page[-1]
    for one in page:
        size, more = len(vector := one.probabilities), one is not last
        if _optional_of(one) == _DECISION_LINES.defaults:
            parts.append(_pack_plain_part(one[_BEFORE_VECTOR], one[_AFTER_VECTOR], size, more))
        else:
            parts.append(_pack_part(one, size, more))
        vectors.append(vector)
    return b"".join(parts + vectors)


def pack_parts(page: Sequence[Decision]) -> bytes:
    """A record that is cut after its parts, as the learner takes it."""
    return TAG + b"".join(_pack_part(one, 0, one is not page[-1]) for one in page)


def _pack_part(one: Decision, size: int, more: bool) -> bytes:
    arm, optional = one.arm.encode(), _DECISION_LINES.pack(one)
    lengths = size, len(optional), len(one.sticky)
    body = _BODY.pack(one.offer, one.features is not None, more, *lengths)
    head = _HEAD.pack(*_numbers_of(one), len(arm))
    return b"".join((head, arm, _pack_terms(*_terms_of(one)), body, one.sticky, optional))


@lru_cache(maxsize=4096)
def _pack_plain_part(before: Any, after: Any, size: int, more: bool) -> bytes:
    """A part with nothing of its own request, which recurs as often as its arm is drawn."""
    return _pack_part(Decision._make(("", b"", *before, b"", *after)), size, more)


def unpack_decisions(experiment: str, token: bytes, record: bytes) -> list[Decision]:
    """A decision for each slot. A record that was cut after its parts gives no probabilities."""
    parts, at, more = [], len(TAG), True
    while more:
        head, at = _unpack_head(record, at)
        terms, at = _unpack_terms(record, at)
        offer, _, more, size, length, of_unit = _BODY.unpack_from(record, at)
        start = at + _BODY.size + of_unit
        sticky, at = record[start - of_unit : start], start + length
        parts.append((head, offer, size, _DECISION_LINES.unpack(record[start:at]), terms, sticky))
    page = []
    for head, offer, size, optional, terms, sticky in parts:
        vector = record[at : (at := at + size)]
        fields: tuple[Any, ...] = (*head, offer, vector, *optional, *terms, sticky)
        page.append(Decision(experiment, token, *fields))
    if len(page) > 1:
        shared = {name: getattr(page[0], name) for name in _SHARED}
        page[1:] = [one._replace(**shared) for one in page[1:]]
    return page


def pack_summary(one: Decision) -> bytes:
    """The summary of a decision without slots, as record.lua makes it."""
    arm = one.arm.encode()
    return one.token + _HEAD.pack(*_numbers_of(one), len(arm)) + arm + _pack_terms(*_terms_of(one))


def unpack_summary(experiment: str, summary: bytes) -> list[Decision]:
    """The decisions of a token and each part's head and terms, without their other fields."""
    page, at = [], TOKEN_BYTES
    while at < len(summary):
        head, at = _unpack_head(summary, at)
        terms, at = _unpack_terms(summary, at)
        fields: tuple[Any, ...] = (*head, b"", b"", *_DECISION_LINES.unpack(b""), *terms)
        page.append(Decision(experiment, summary[:TOKEN_BYTES], *fields))
    return page


def _unpack_head(record: bytes, start: int) -> tuple[list[Any], int]:
    head = list(_HEAD.unpack_from(record, start))
    end = start + _HEAD.size + head[-1]
    head[-1] = record[start + _HEAD.size : end].decode()
    return head, end


def _unpack_terms(record: bytes, start: int) -> tuple[tuple[Any, ...], int]:
    source, aggregation, clips, deferred, length = _TERMS.unpack_from(record, start)
    end = start + _TERMS.size + length
    slot = record[end - length : end].decode() or None
    return (_SOURCES[source], _AGGREGATIONS[aggregation], clips, deferred, slot), end
