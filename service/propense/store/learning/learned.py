"""A process's copy of an experiment's learned models, kept in step with those in Redis."""

import asyncio
import json
import sys
from dataclasses import replace

from propense.store import keys
from propense.store.learning import examples_format, sums_format
from propense.store.learning.backlog import LEAST_FADE, Backlog
from propense.store.learning.parts import Change, ChangedParts, commit, read_parts
from propense.store.redis.link import Link
from propense_policies import stored
from propense_policies.arrays import Bounds
from propense_policies.features.terms import Key
from propense_policies.state.refitted import Fit, Refitted
from propense_policies.state.sole_units import SoleUnits
from propense_policies.state.summed import Summed

# The names of the parts.
_COMMON, _ARM, _SOLE_UNITS = b"common", b"arm:", b"sole-units"  # of the linear model
_FIT, _SAMPLE = b"auto", b"auto-sample"
_EXAMPLES_AT_ONCE = 100  # when they are read; each may be tens of kilobytes
_DROPS_AT_ONCE = 2_000


class LearnedModels:
    """The models as of one revision. An update makes new ones, and leaves the old as they are."""

    def __init__(self, name: str, reward_range: Bounds = (0, 1), default_reward: float = 0) -> None:
        self._name = name
        self.revision = 0
        self.linear = Summed(
            reward_range=reward_range, default_reward=default_reward, least_fade=LEAST_FADE
        )
        self.auto = Refitted()
        self.has_examples = False  # Only a learner loads the examples.
        self.is_erasing = False  # If so, the next commit deletes all dropped examples at once.
        self._stored_sole_units: dict[Key, frozenset[int]] = {}
        self._stored_arms: set[str] = set()
        self._stored_fit: Fit = self.auto.fit

    async def update(self, link: Link) -> None:
        """Fetches the parts that have changed."""
        changed = await read_parts(link, self._name, self.revision, last=_COMMON)
        try:
            if changed.parts:
                await asyncio.to_thread(self._apply, changed)
        except KeyError:
            if not self.revision:
                raise
            # A failover brought back an arm that this copy had seen dropped.
            self.revision = 0
            await self.update(link)
        else:
            self.revision = changed.revision

    def _apply(self, changed: ChangedParts) -> None:
        parts, linear = changed.parts, self.linear
        if _COMMON in parts:
            arms = linear.sums.arms | {
                part.removeprefix(_ARM).decode(): sums_format.unpack_arm(packed)
                for part, packed in parts.items()
                if part.startswith(_ARM)
            }
            sums, now_s = sums_format.unpack_common(parts[_COMMON], arms, changed.is_atomic)
            self.linear = replace(linear, sums=sums, now_s=now_s, _model=None)
            self._stored_arms = set(sums.arms)
        if _SOLE_UNITS in parts:
            listed = json.loads(parts[_SOLE_UNITS])
            self._stored_sole_units = {(n, v): frozenset(units) for n, v, *units in listed}
            self.linear.sole_units = SoleUnits(dict(self._stored_sole_units))
        if _FIT in parts:
            self._stored_fit = examples_format.unpack_fit(parts[_FIT])
            self.auto = replace(self.auto, fit=self._stored_fit)
        if _SAMPLE in parts:
            self.auto = examples_format.unpack_sample(parts[_SAMPLE], self.auto)

    async def has_stored_examples(self, link: Link) -> bool:
        return bool(await link.one(("EXISTS", keys.examples(self._name))))

    async def load_examples(self, link: Link) -> None:
        """Fetches all the examples of `auto`. If they change meanwhile, the commit will fail."""
        key, cursor = keys.examples(self._name), b"0"
        found: dict[bytes, bytes] = {}
        while True:
            cursor, flat = await link.one(("HSCAN", key, cursor, "COUNT", _EXAMPLES_AT_ONCE))
            found.update(zip(flat[::2], flat[1::2], strict=True))
            # A cursor means nothing to another server, so a scan across a failover has gaps.
            if cursor == b"0" and len(found) >= await link.one(("HLEN", key)):
                break
        await asyncio.to_thread(examples_format.unpack_examples, found, self.auto)
        self.has_examples = True

    async def commit(
        self,
        link: Link,
        backlog: Backlog,
        due_at_s: float | None = None,
        unfitted_since_s: float | None = None,
    ) -> bool:
        """Stores what has changed, and removes the backlog that it was learned from.

        Returns False if the stored models have moved on, and this copy must be thrown away.
        """
        change = Change(due_at_s=due_at_s, unfitted_since_s=unfitted_since_s)
        self._add_linear(change)
        if self.has_examples:
            self._add_auto(change)
        revision = await commit(link, backlog, self.revision, change)
        self.revision, self.is_erasing = revision or 0, False
        return revision is not None

    def _add_linear(self, change: Change) -> None:
        arms = self.linear.sums.arms
        for arm in self._stored_arms.difference(arms):
            change.parts[_ARM + arm.encode()] = b""
        for arm, sums in arms.items():
            if not sums.saved:
                change.parts[_ARM + arm.encode()], sums.saved = sums_format.pack_arm(sums), True
        if (sole := self.linear.sole_units.senders) != self._stored_sole_units:
            listed = [[*key, *units] for key, units in sole.items()]
            change.parts[_SOLE_UNITS] = json.dumps(listed).encode()
            self._stored_sole_units = dict(sole)
        if change.parts:
            change.parts[_COMMON] = sums_format.pack_common(self.linear.sums, self.linear.now_s)
        change.fades_from_s, self._stored_arms = self.linear.now_s if arms else None, set(arms)

    def _add_auto(self, change: Change) -> None:
        change.parts[_SAMPLE] = examples_format.pack_sample(self.auto)
        if self.auto.fit is not self._stored_fit:
            change.parts[_FIT], self._stored_fit = stored.pack(self.auto.fit), self.auto.fit
        most_drops = sys.maxsize if self.is_erasing else _DROPS_AT_ONCE
        change.examples = examples_format.pack_changes(self.auto.examples, most_drops)
