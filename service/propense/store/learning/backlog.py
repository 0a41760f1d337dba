"""The queue of decisions and rewards that the contextual models have yet to learn from."""

import json
import secrets
import struct
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic_core import from_json

from propense.domain.decision import TOKEN_BYTES, Decision
from propense.domain.units import unit_number
from propense.store import keys
from propense.store.decisions.records import unpack_decisions
from propense.store.experiments.reading import unpack_forgetting
from propense.store.redis.link import Link
from propense.store.redis.script import Script, lua
from propense_policies.features.fields import fields_of
from propense_policies.slots import in_slot
from propense_policies.state.base import PolicyState
from propense_policies.state.forgetting import Forgetting
from propense_policies.state.refitted import Refitted
from propense_policies.state.summed import Summed
from propense_policies.visits import Features, Feedback, Item

LEASE_US = 1_500_000
# A fade rewrites every arm in Redis, so it waits until it makes a difference of a few percent.
LEAST_FADE = 0.05
# A commit stores an example for each of `auto`'s decisions, so it must take fewer at a time.
MOST_BYTES, MOST_BYTES_OF_EXAMPLES = 4 * 1024 * 1024, 256 * 1024
_CLAIM = Script("learning/learn_claim", lua("experiments/counts"))

# An entry is "L" and events, "X" and a JSON list of arms that were cleared, or "E" and a JSON list
# of a nonce and the numbers of units to forget. An event is its kind, the reward, a length and a
# token; then the record up to that length, which leaves out the probabilities. A revision is any
# reward but the first of the first slot, and has more after that.
# An event for a pull has no reward, so that field has the flags of the Learners that must skip it.
EVENT = struct.Struct(f"<BdI{TOKEN_BYTES}s")
_REWARD, _PULLS, _REVISION = range(3)
_REVISED = struct.Struct("<Bd")  # the slot's place, and the reward that it had


class Learners(IntFlag):
    """The states that can learn from a decision."""

    COUNTS = 1
    LINEAR = 2
    AUTO = 4

    @classmethod
    def of(cls, kinds: Collection[type[PolicyState]]) -> "Learners":
        """The counts, which every experiment keeps, and these kinds of state."""
        return cls(cls.COUNTS | cls.LINEAR * (Summed in kinds) | cls.AUTO * (Refitted in kinds))


class _Event(NamedTuple):
    """One slot's pull or reward, as read from an entry of the backlog."""

    decision: Decision
    place: int  # of its slot
    reward: float
    earlier: float | None  # the reward that this replaces, or None for the pull
    known_to: int = 0  # the Learners that were taught it before


@dataclass(frozen=True)
class Backlog:
    """The front of one experiment's queue, which stays there until the model is committed."""

    name: str
    born: int
    revision: int
    now_us: int
    forgetting: Forgetting
    more: bool
    entries: list[bytes]

    @property
    def versions(self) -> set[int]:
        """The versions of the configuration under which its decisions were made."""
        return {event.decision.version for event in self._events}

    def feedback(self, learner: Learners, by_version: Mapping[int, Learners]) -> Feedback | None:
        """Each pull at its default reward, and each reward as a correction.

        A state learns from the decisions that were made while a policy went by it. Any other's
        reward would come without its pull.
        """
        contexts: dict[tuple[bytes, str | None, bytes | None], int] = {}
        items: dict[tuple[str, bytes], int] = {}
        places, rows, given = [], [], []
        versions = {version for version, learners in by_version.items() if learner in learners}
        for decision, place, reward, earlier, known_to in self._events:
            if decision.version not in versions or (known_to and known_to & learner):
                continue
            item = items.setdefault((decision.arm, decision.features or b"{}"), len(items))
            seen = decision.context, decision.slot, decision.slot_features
            context = contexts.setdefault(seen, len(contexts))
            number = (int.from_bytes(decision.token[-8:]) >> 1) ^ place
            places.append((context, item, number, unit_number(decision.unit)))
            decided_at_s = decision.timestamp / 1e6
            given.append(decision.source == "baseline")
            if earlier is None:
                pulls = 1 / decision.propensity if given[-1] else 1.0  # as a taught row may weigh
                rows.append((pulls, pulls * reward, pulls * reward**2, decided_at_s))
            else:
                rows.append((0.0, reward - earlier, reward**2 - earlier**2, decided_at_s))
        if not rows:
            return None
        context_of, item_of, ids, units = np.array(places).T
        offered = [Item(arm, fields_of(from_json(features))) for arm, features in items]
        parsed = [_fields(*context) for context in contexts]
        counts, rewards, squares, times_s = np.array(rows).T
        seen_in = parsed, context_of, offered, item_of
        more = {"ids": ids, "units": units, "is_head_start": np.array(given)}
        return Feedback(*seen_in, counts, rewards, squares, times_s, **more)

    def erased_units(self) -> set[int] | None:
        """The units to forget, or None if no entry asks for that. One may ask and name none."""
        lists = [json.loads(entry[1:]) for entry in self.entries if entry[:1] == b"E"]
        return {unit for _, *units in lists for unit in units} if lists else None

    def cleared_arms(self) -> list[str]:
        return [arm for entry in self.entries if entry[:1] == b"X" for arm in json.loads(entry[1:])]

    @cached_property
    def _events(self) -> list[_Event]:
        events = []
        for entry in self.entries:
            for kind, reward, token, record, revised in split_entry(entry):
                page = unpack_decisions(self.name, token, record)
                if kind == _PULLS:
                    events += [
                        _Event(one, place, one.default_reward, None, int(reward))
                        for place, one in enumerate(page)
                    ]
                else:
                    first_reward = 0, page[0].default_reward
                    place, earlier = _REVISED.unpack(revised) if revised else first_reward
                    events.append(_Event(page[place], place, reward, earlier))
        return events


def split_entry(entry: bytes) -> Iterator[tuple[int, float, bytes, bytes, bytes]]:
    """Each event of an entry: its kind, reward, token and record, and the rest of a revision."""
    start = 1 if entry.startswith(b"L") else len(entry)
    while start < len(entry):
        kind, reward, length, token = EVENT.unpack_from(entry, start)
        record_end = start + EVENT.size + length
        start = record_end + _REVISED.size * (kind == _REVISION)
        yield kind, reward, token, entry[record_end - length : record_end], entry[record_end:start]


def erasure_entry(units: Iterable[int]) -> bytes:
    """An entry that asks the learner to forget the units with these numbers."""
    return b"E" + json.dumps([secrets.token_hex(8), *units]).encode()


def _fields(context: bytes, slot: str | None, slot_features: bytes | None) -> Features:
    fields = fields_of(from_json(context))
    return in_slot(fields, slot, fields_of(from_json(slot_features or b"{}"))) if slot else fields


async def claim_backlogs(link: Link, most_bytes: Mapping[str, int], holder: str) -> list[Backlog]:
    """The backlog of each of these experiments that is due and not leased to another learner.

    The lease only saves replicas from repeating each other's work; the commit is the guard.
    """
    commands = []
    for name, size in most_bytes.items():
        used = [keys.meta(name), keys.backlog(name), keys.parts(name), keys.examples(name)]
        commands.append(_CLAIM(used, holder, LEASE_US, size, LEAST_FADE))
    claimed = []
    for name, reply in zip(most_bytes, await link.each(commands), strict=True):
        if isinstance(reply, list):
            numbers, half_lives, left, entries = reply
            born, revision, now_us = map(int, numbers)
            forgetting = unpack_forgetting(*half_lives)
            claimed.append(Backlog(name, born, revision, now_us, forgetting, left > 0, entries))
    return claimed
