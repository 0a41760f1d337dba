"""The queue of decisions and rewards that the contextual models have yet to learn from."""

import json
import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic_core import from_json

from propense.domain.decision import TOKEN_BYTES, Decision
from propense.store import keys
from propense.store.decisions import unpack_decision
from propense.store.experiments import unpack_forgetting
from propense.store.link import Link, Script, lua
from propense_policies.features.fields import fields_of
from propense_policies.state.forgetting import Forgetting
from propense_policies.visits import Feedback, Item

LEASE_US = 1_500_000
# A fade rewrites every arm in Redis, so it waits until it makes a difference of a few percent.
LEAST_FADE = 0.05
# A commit stores an example for each of `auto`'s decisions, so it must take fewer at a time.
MOST_BYTES, MOST_BYTES_OF_EXAMPLES = 4 * 1024 * 1024, 256 * 1024
_CLAIM = Script("learn_claim", lua("counts"))

# An entry is "L" and events, or "X" and a JSON list of arms that were cleared. An event is whether
# it is the pull, the reward, a length and a token; then the decision's record, up to that length.
_EVENT = struct.Struct(f"<?dI{TOKEN_BYTES}s")


@dataclass(frozen=True)
class Backlog:
    """The front of one experiment's queue, which stays there until the model is committed."""

    name: str
    born: int
    revision: int
    state_format: int
    now_us: int
    forgetting: Forgetting
    more: bool
    entries: list[bytes]

    @property
    def versions(self) -> set[int]:
        """Those of the configuration under which its decisions were made."""
        return {decision.version for decision, _ in self._events}

    def feedback(self, versions: Collection[int]) -> Feedback | None:
        """Of these versions, each pull at its default reward, and each reward as a correction."""
        contexts: dict[bytes, int] = {}
        items: dict[tuple[str, bytes], int] = {}
        places, rows = [], []
        for decision, reward in self._events:
            if decision.version not in versions:
                continue
            item = items.setdefault((decision.arm, decision.features or b"{}"), len(items))
            context = contexts.setdefault(decision.context, len(contexts))
            places.append((context, item, int.from_bytes(decision.token[-8:]) >> 1))
            default, decided_at_s = decision.default_reward, decision.timestamp / 1e6
            if reward is None:
                rows.append((1.0, default, default**2, decided_at_s))
            else:
                rows.append((0.0, reward - default, reward**2 - default**2, decided_at_s))
        if not rows:
            return None
        context_of, item_of, ids = np.array(places).T
        offered = [Item(arm, fields_of(from_json(features))) for arm, features in items]
        parsed = [fields_of(from_json(context)) for context in contexts]
        pulls, rewards, squares, times_s = np.array(rows).T
        return Feedback(parsed, context_of, offered, item_of, pulls, rewards, squares, times_s, ids)

    def cleared_arms(self) -> list[str]:
        return [arm for entry in self.entries if entry[:1] == b"X" for arm in json.loads(entry[1:])]

    @cached_property
    def _events(self) -> list[tuple[Decision, float | None]]:
        events = []
        for entry in self.entries:
            start = 1 if entry.startswith(b"L") else len(entry)
            while start < len(entry):
                is_pull, reward, length, token = _EVENT.unpack_from(entry, start)
                start += _EVENT.size + length
                decision = unpack_decision(self.name, token, entry[start - length : start])
                events.append((decision, None if is_pull else reward))
        return events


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
            born, revision, state_format, now_us = map(int, numbers)
            forgetting = unpack_forgetting(*half_lives)
            claimed.append(
                Backlog(name, born, revision, state_format, now_us, forgetting, left > 0, entries)
            )
    return claimed
