"""The queue of decisions and rewards that a linear model has yet to learn from."""

import json
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic_core import from_json

from propense.domain.decision import TOKEN_BYTES, Decision
from propense.store import keys
from propense.store.decisions import unpack_decision
from propense.store.experiments import unpack_forgetting
from propense.store.link import Link, Script, lua
from propense_policies.state.base import Forgetting
from propense_policies.visits import Feedback, Item

LEASE_US = 1_500_000
# A fade rewrites every arm in Redis, so it waits until it makes a difference of a few percent.
LEAST_FADE = 0.05
_MAX_BYTES = 4 * 1024 * 1024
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
    now_us: int
    forgetting: Forgetting
    more: bool
    entries: list[bytes]

    def feedback(self) -> Feedback | None:
        """Each pull at its default reward, and each reward as a correction of that."""
        contexts: dict[bytes, int] = {}
        items: dict[tuple[str, bytes], int] = {}
        places, rows = [], []
        for decision, reward in self._events():
            item = items.setdefault((decision.arm, decision.features or b"{}"), len(items))
            places.append((contexts.setdefault(decision.context, len(contexts)), item))
            default, decided_at_s = decision.default_reward, decision.timestamp / 1e6
            if reward is None:
                rows.append((1.0, default, default**2, decided_at_s))
            else:
                rows.append((0.0, reward - default, reward**2 - default**2, decided_at_s))
        if not rows:
            return None
        context_of, item_of = np.array(places).T
        offered = [Item(arm, from_json(features)) for arm, features in items]
        parsed = list(map(from_json, contexts))
        return Feedback(parsed, context_of, offered, item_of, *np.array(rows).T)

    def cleared_arms(self) -> list[str]:
        return [arm for entry in self.entries if entry[:1] == b"X" for arm in json.loads(entry[1:])]

    def _events(self) -> Iterator[tuple[Decision, float | None]]:
        for entry in self.entries:
            start = 1 if entry.startswith(b"L") else len(entry)
            while start < len(entry):
                is_pull, reward, length, token = _EVENT.unpack_from(entry, start)
                start += _EVENT.size + length
                decision = unpack_decision(self.name, token, entry[start - length : start])
                yield decision, None if is_pull else reward


async def claim_backlogs(link: Link, names: Sequence[str], holder: str) -> list[Backlog]:
    """The backlog of each experiment that has one and is not leased to another learner.

    The lease only saves replicas from repeating each other's work; the commit is the guard.
    """
    used = ([keys.meta(name), keys.backlog(name), keys.linear(name)] for name in names)
    commands = [_CLAIM(some, holder, LEASE_US, _MAX_BYTES, LEAST_FADE) for some in used]
    claimed = []
    for name, reply in zip(names, await link.each(commands), strict=True):
        if isinstance(reply, list):
            born, revision, now_us, half_lives, left, entries = reply
            forgetting = unpack_forgetting(*half_lives)
            claimed.append(
                Backlog(name, int(born), int(revision), now_us, forgetting, left > 0, entries)
            )
    return claimed
