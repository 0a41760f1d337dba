"""The learner, which teaches the contextual models.

Any number of learners may run. Each entry of a backlog is learned by exactly one commit.
"""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from propense.domain.errors import StoreUnavailableError, UnknownExperimentError
from propense.jobs.balancing import Balancer
from propense.jobs.chores import Chores
from propense.jobs.fitting import Fitting
from propense.store import keys
from propense.store.experiments.reading import StoredExperiment, all_names, read_experiment
from propense.store.experiments.versions import read_versions
from propense.store.learning.backlog import (
    MOST_BYTES,
    MOST_BYTES_OF_EXAMPLES,
    Backlog,
    Learners,
    claim_backlogs,
)
from propense.store.learning.learned import LearnedModels
from propense.store.redis.link import Link
from propense_policies.state.refitted import Refitted

logger = logging.getLogger(__name__)

_PAUSE_S, _LONGEST_PAUSE_S = 0.2, 0.6
_RETRY_S = 30  # after an experiment has raised an error
_CLAIMS_AT_ONCE = 32
_KEPT_S = 600  # an idle experiment's models
_WAIT_FOR_FITS_S = 0.1  # in a pass, so that a quick fit goes into the commit of its examples


@dataclass
class _Taught:
    """What a learner keeps of an experiment between passes."""

    models: LearnedModels
    fitting: Fitting
    stored: StoredExperiment | None = None
    # The kinds of state that the policies of each version of the configuration go by.
    states: dict[int, Learners] = field(default_factory=dict)
    used_at: float = 0.0


class Learner:
    """Works through the backlogs, with its own copy of the models that it has lately taught."""

    def __init__(
        self,
        link: Link,
        retain_days: int | None = None,
        wants_help: Callable[[], None] = lambda: None,
    ) -> None:
        self._link = link
        self._retention_s = retain_days * 86_400 if retain_days else math.inf
        self._holder = secrets.token_hex(8)
        self._balancer = Balancer(link, self._holder, wants_help)
        self._taught: dict[str, _Taught] = {}
        self._taught_at = time.monotonic()
        self._failed_at: dict[str, float] = {}
        self._waits_until = 0.0

    async def one_pass(self) -> bool:
        """Learns from the front of each backlog, and says whether more is waiting."""
        names, more = await all_names(self._link, keys.CONTEXTUAL), False
        now = time.monotonic()
        self._taught = {n: one for n, one in self._taught.items() if now < one.used_at + _KEPT_S}
        self._waits_until = now + _WAIT_FOR_FITS_S
        self._failed_at = {n: at for n, at in self._failed_at.items() if now < at + _RETRY_S}
        names = [name for name in names if name not in self._failed_at]
        for start in range(0, len(names), _CLAIMS_AT_ONCE):
            some = {name: self._most_bytes(name) for name in names[start : start + _CLAIMS_AT_ONCE]}
            backlogs = await claim_backlogs(self._link, some, self._holder)
            for found in await asyncio.gather(
                *map(self._learn_or_log, backlogs), return_exceptions=True
            ):
                if isinstance(found, BaseException):
                    raise found
                more |= found
        return more

    async def _learn_or_log(self, backlog: Backlog) -> bool:
        """Says whether more is waiting."""
        try:
            await self._learn(backlog)
            return backlog.more
        except UnknownExperimentError:
            pass  # It has just been deleted.
        except StoreUnavailableError:
            raise
        except Exception:  # One experiment must not stop the others from learning.
            logger.exception("cannot teach %s; its backlog is kept", backlog.name)
            self._failed_at[backlog.name] = time.monotonic()
        return False

    async def share_work(self) -> None:
        shares = {name: one.fitting.load.share for name, one in self._taught.items()}
        for name in await self._balancer.shed(shares):
            del self._taught[name]

    @property
    def is_idle(self) -> bool:
        return time.monotonic() > self._taught_at + _KEPT_S

    def _most_bytes(self, name: str) -> int:
        is_linear = name in self._taught and not self._taught[name].models.has_examples
        return MOST_BYTES if is_linear else MOST_BYTES_OF_EXAMPLES

    async def _learn(self, backlog: Backlog) -> None:
        # It returns to `_taught` only after a commit, so a copy that is ahead of Redis is dropped.
        taught = self._taught.pop(backlog.name, None)
        if taught is None or taught.models.revision != backlog.revision:
            taught = _Taught(LearnedModels(backlog.name), Fitting(backlog.name))
            await taught.models.update(self._link)
            if taught.models.revision != backlog.revision:
                return
        taught.stored = await read_experiment(self._link, backlog.name, taught.stored)
        for version in backlog.versions - taught.states.keys():
            found = await read_versions(self._link, backlog.name, range(version, version + 1))
            taught.states[version] = Learners.of(
                (found[0] if found else taught.stored).config.state_types
            )

        self._teach_linear(taught, backlog)
        is_fitted = await self._teach_auto(taught, backlog, taught.stored)
        if (units := backlog.erased_units()) is not None:
            await self._erase(taught, units, backlog.now_us / 1e6 - self._retention_s)
        due_in_s = taught.fitting.due_in_s(taught.models.auto) if is_fitted else None
        due_at_s = None if due_in_s is None else backlog.now_us / 1e6 + due_in_s
        unfitted_since_s = taught.fitting.unfitted_since_s if is_fitted else None
        if await taught.models.commit(self._link, backlog, due_at_s, unfitted_since_s):
            taught.used_at = self._taught_at = time.monotonic()
            self._taught[backlog.name] = taught

    def _teach_linear(self, taught: _Taught, backlog: Backlog) -> None:
        state, now_s = taught.models.linear, backlog.now_us / 1e6
        state.forgetting = backlog.forgetting
        state.advance(now_s)
        for arm in backlog.cleared_arms():
            state.sums.forget_arm(arm)
        if feedback := backlog.feedback(Learners.LINEAR, taught.states):
            state.learn(feedback, now_s)

    async def _teach_auto(
        self, taught: _Taught, backlog: Backlog, stored: StoredExperiment
    ) -> bool:
        """Adds the examples and advances the fitting, unless `auto` has no part here."""
        feedback = backlog.feedback(Learners.AUTO, taught.states)
        if not (feedback or Refitted in stored.config.state_types):
            return False
        if not taught.models.has_examples:
            await taught.models.load_examples(self._link)
        state, now_s = taught.models.auto, backlog.now_us / 1e6
        state.forgetting, state.pending = backlog.forgetting, stored.counts.pending
        state.default_reward = stored.config.default_reward
        state.advance(now_s)
        if feedback:
            state.learn(feedback, now_s)
        # The rewards of the latest examples may be further back in the backlog.
        times_s = state.examples.rows["time_s"]
        known_until_s = float(times_s.max()) if backlog.more and len(times_s) else now_s
        state.lag_s = stored.read_at_us / 1e6 - known_until_s
        await taught.fitting.advance(state, backlog.more, self._waits_until - time.monotonic())
        return True

    async def _erase(self, taught: _Taught, units: set[int], before_s: float) -> None:
        """Drops these units' examples, those from before `before_s`, and values only they had."""
        models = taught.models
        if not models.has_examples and await models.has_stored_examples(self._link):
            await models.load_examples(self._link)
        models.is_erasing = True
        models.linear.erase(units)
        if values := models.auto.examples.erase(units, before_s):
            taught.fitting.drop_values(models.auto, values)


async def learn_until(stop: asyncio.Event, learner: Learner, chores: Chores | None) -> None:
    """A learner without `chores` only assists the others, and also stops once it is idle."""
    while not stop.is_set() and (chores or not learner.is_idle):
        started = time.thread_time()
        try:
            more = await learner.one_pass()
            await learner.share_work()
            if chores:
                await chores.do_what_is_due()
            if more:
                continue
        except StoreUnavailableError as error:
            logger.warning("cannot learn: %s", error)
        # Fits share the interpreter with the passes, so a long pass is followed by a long pause.
        pause_s = min(max(_PAUSE_S, time.thread_time() - started), _LONGEST_PAUSE_S)
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), pause_s)
