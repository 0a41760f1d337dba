"""A process's copy of an experiment's linear model, kept in step with the one in Redis."""

import asyncio
from functools import partial

from propense.store import keys, linear_format
from propense.store.backlog import LEAST_FADE, Backlog
from propense.store.link import Argument, Link, Script
from propense_policies.state.linear.model import LinearModel

_READ = Script("linear_read")
_COMMIT = Script("learn_commit")
_COMMON = b"common"
_ARM = b"arm:"


class LinearCopy:
    """The model as of one revision. An update makes a new `model`, and leaves the old as it is."""

    def __init__(self, name: str, reward_range: tuple[float, float] = (0, 1)) -> None:
        self._name = name
        self._stored_arms: set[str] = set()
        self._new_model = partial(LinearModel, reward_range=reward_range, least_fade=LEAST_FADE)
        self.model = self._new_model()
        self.revision = 0

    async def update(self, link: Link) -> None:
        """Fetches the parts that have changed."""
        used = [keys.meta(self._name), keys.linear(self._name), keys.linear_changes(self._name)]
        revision, fields, values = await link.one(_READ(used, self.revision))
        if fields:
            try:
                await asyncio.to_thread(self._apply, dict(zip(fields, values, strict=True)))
            except KeyError:
                if not self.revision:
                    raise
                # A failover brought back an arm that this copy had seen dropped.
                self.revision = 0
                await self.update(link)
                return
            self.revision = int(revision)

    async def solved(self, link: Link) -> LinearModel:
        """The present model, solved in a thread so that its estimates are quick."""
        await self.update(link)
        await asyncio.to_thread(self.model.predictor)
        return self.model

    def _apply(self, parts: dict[bytes, bytes]) -> None:
        common = parts.pop(_COMMON)
        arms = self.model.arms | {
            field.removeprefix(_ARM).decode(): linear_format.unpack_arm(packed)
            for field, packed in parts.items()
        }
        self.model = linear_format.unpack_common(common, arms, self._new_model())
        self._stored_arms = set(self.model.arms)

    async def commit(self, link: Link, backlog: Backlog) -> bool:
        """Stores the model, and removes the backlog that it has learned from.

        Returns False if the stored model has moved on, and this copy must be thrown away.
        """
        name, arms = self._name, self.model.arms
        parts: list[Argument] = [_COMMON, linear_format.pack_common(self.model)]
        for arm in self._stored_arms.difference(arms):
            parts += _ARM + arm.encode(), ""
        for arm, sums in arms.items():
            if not sums.saved:
                parts += _ARM + arm.encode(), linear_format.pack_arm(sums)
                sums.saved = True
        used = [keys.meta(name), keys.backlog(name), keys.linear(name), keys.linear_changes(name)]
        fades_from = round(self.model.now_s * 1e6) if arms else ""
        revision = await link.one(
            _COMMIT(used, backlog.born, self.revision, len(backlog.entries), fades_from, *parts)
        )
        self.revision, self._stored_arms = int(revision or 0), set(arms)
        return revision is not None
