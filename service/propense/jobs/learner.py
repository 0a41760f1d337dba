"""The learner, which teaches the linear models, samples the history, and clears absent arms.

Any number of learners may run. Each entry of a backlog is learned by exactly one commit.
"""

import asyncio
import logging
import math
import secrets
import time
from contextlib import suppress

from propense.domain.errors import StoreUnavailableError
from propense.store import keys
from propense.store.backlog import Backlog, claim_backlogs
from propense.store.experiments import all_names, clear_absent, list_experiments
from propense.store.history import record_history
from propense.store.linear import LinearCopy
from propense.store.link import Link

logger = logging.getLogger(__name__)

_PAUSE_S = 0.2
_CHORES_PAUSE_S = 4
_CLAIMS_AT_ONCE = 32


class Learner:
    """Works through the backlogs, with its own copy of each model that it has taught."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._holder = secrets.token_hex(8)
        self._copies: dict[str, LinearCopy] = {}

    async def one_pass(self) -> bool:
        """Learns from the front of each backlog, and says whether more is waiting."""
        names, more = await all_names(self._link, keys.CONTEXTUAL), False
        for start in range(0, len(names), _CLAIMS_AT_ONCE):
            some = names[start : start + _CLAIMS_AT_ONCE]
            for backlog in await claim_backlogs(self._link, some, self._holder):
                await self._learn(backlog)
                more |= backlog.more
        return more

    async def _learn(self, backlog: Backlog) -> None:
        # The copy is put back only once Redis is known to hold the same.
        copy = self._copies.pop(backlog.name, None)
        if copy is None or copy.revision != backlog.revision:
            copy = LinearCopy(backlog.name)
            await copy.update(self._link)
            if copy.revision != backlog.revision:
                return
        model, now_s = copy.model, backlog.now_us / 1e6
        model.forgetting = backlog.forgetting
        model.advance(now_s)
        for arm in backlog.cleared_arms():
            model.arms.pop(arm, None)
        if feedback := backlog.feedback():
            model.learn(feedback, now_s)
        if await copy.commit(self._link, backlog):
            self._copies[backlog.name] = copy


async def learn_until(stop: asyncio.Event, link: Link) -> None:
    learner, chores_at = Learner(link), -math.inf
    while not stop.is_set():
        try:
            more = await learner.one_pass()
            if time.monotonic() > chores_at + _CHORES_PAUSE_S:
                experiments = await list_experiments(link)
                await record_history(link, [experiment.name for experiment in experiments])
                for experiment in experiments:
                    await clear_absent(link, experiment.name, experiment.config)
                chores_at = time.monotonic()
            if more:
                continue
        except StoreUnavailableError as error:
            logger.warning("cannot learn: %s", error)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _PAUSE_S)
