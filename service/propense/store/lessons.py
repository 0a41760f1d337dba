"""The queue of decisions and rewards that a linear model has yet to learn."""

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from propense.store import keys, records
from propense.store.link import Link, Script

LEASE_US = 1_500_000
_MAX_BYTES = 4 * 1024 * 1024
_CLAIM = Script("learn_claim")

# An entry is "L" and lessons, or "X" and a JSON list of arms that were cleared.
# A lesson is this, and then the decision's record without its probabilities.
_LESSON = struct.Struct(f"<?dI{records.TOKEN_BYTES}s")


class Lesson(NamedTuple):
    decided_at_us: float
    record: records.Record
    reward: float | None  # None for the pull itself


@dataclass(frozen=True)
class Homework:
    """The front of one experiment's queue, which stays there until the model is committed."""

    name: str
    born: int
    revision: int
    now_us: int
    half_life_s: float | None
    more: bool
    entries: list[bytes]

    def lessons(self) -> Iterator[Lesson]:
        for entry in self.entries:
            start = 1 if entry.startswith(b"L") else len(entry)
            while start < len(entry):
                is_pull, reward, size, token = _LESSON.unpack_from(entry, start)
                start += _LESSON.size + size
                record = records.unpack_record(entry[start - size : start])
                decided_at_us = records.closes_at_us(token) - record.head.window_us
                yield Lesson(decided_at_us, record, None if is_pull else reward)

    def cleared_arms(self) -> list[str]:
        return [arm for entry in self.entries if entry[:1] == b"X" for arm in json.loads(entry[1:])]


async def claim_homework(link: Link, names: Sequence[str], holder: str) -> list[Homework]:
    """The lease only saves replicas from repeating each other's work; the commit is the guard."""
    commands = [
        _CLAIM(
            [keys.meta(name), keys.lessons(name), keys.linear(name)], holder, LEASE_US, _MAX_BYTES
        )
        for name in names
    ]
    claimed = []
    for name, reply in zip(names, await link.each(commands), strict=True):
        if isinstance(reply, list):
            born, revision, now_us, half_life_us, left, entries = reply
            half_life_s = float(half_life_us) / 1e6 if half_life_us else None
            claimed.append(
                Homework(name, int(born), int(revision), now_us, half_life_s, left > 0, entries)
            )
    return claimed
