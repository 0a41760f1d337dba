"""The requests that an experiment has lately refused, by their error's code."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from propense.store import keys
from propense.store.redis.link import Link
from propense.store.redis.script import Script

# Counts are kept for the present period and the one before.
PERIOD_S = 300

_ADD = Script("experiments/add_refusals")
_ENTRY = struct.Struct("<ddd")  # a period's number, its count and the count before; then a message
_MESSAGE_LENGTH = 300


class Refused(NamedTuple):
    """How many requests were refused with one code."""

    code: str
    requests: int
    message: str  # of the latest


async def add_refusals(link: Link, refusals: Sequence[tuple[str, Refused]]) -> list[bool]:
    """Adds each to its experiment, and says whether that is known to exist."""
    calls = [
        _ADD([keys.meta(name), keys.refusals(name)], PERIOD_S, code, count, text[:_MESSAGE_LENGTH])
        for name, (code, count, text) in refusals
    ]
    return [reply == 1 for reply in await link.each(calls)]


def recent_refusals(fields: Sequence[bytes], now_us: int) -> list[Refused]:
    """The recent refusals among the names and values of the hash, the commonest first."""
    found = []
    for code, entry in zip(fields[::2], fields[1::2], strict=True):
        period, *counts = _ENTRY.unpack_from(entry)
        passed = int(now_us // (PERIOD_S * 1_000_000) - period)
        if count := int(sum(counts[: max(2 - passed, 0)])):
            found.append(Refused(code.decode(), count, entry[_ENTRY.size :].decode()))
    return sorted(found, key=lambda one: -one.requests)
