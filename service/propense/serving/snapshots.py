"""A worker's recent copy of each experiment, from which it decides without asking Redis first."""

import asyncio
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

from propense.domain.decision import SIDES, Aggregation, Side, make_mark
from propense.domain.errors import UnknownExperimentError
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest
from propense.serving.arm_sets import MAX_CACHED_ARMS, ArmSets
from propense.serving.chooser import Chooser
from propense.serving.policies import ServedPolicies
from propense.serving.shelves import Shelves
from propense.serving.sticky import StickyDraws
from propense.store.catalogues.changes import CatalogueCopy
from propense.store.experiments.reading import StoredExperiment, mark_offered, read_experiment
from propense.store.experiments.shifts import store_shift
from propense.store.learning.learned import LearnedModels
from propense.store.redis.link import Link
from propense.store.trained.models import keep_catalogue, model_field, read_model
from propense_policies.state.base import PolicyState

_MAX_AGE_S = 0.1
# Refreshes of counting policies have a budget: one in each _REFRESH_SPACING_S, with _BURST_S of
# credit. For each second by which a worker is over it, those snapshots are used for _AGE_PER_DEBT
# seconds longer.
_REFRESH_SPACING_S, _BURST_S, _AGE_PER_DEBT = 0.03, 1.0, 100
_MAX_SPACED_AGE_S = 60.0
# A newer contextual model is solved in the background, unless the one in use is older than this.
_MAX_MODEL_AGE_S = 0.35
_WORK_TO_EXCLUDE = 10
_IDLE_S = 300.0  # an experiment is forgotten after one to two times this without a request
# Loading a model holds the interpreter's lock, for about 15 ms with this much.
_LARGE_MODELS_BYTES = 1024 * 1024


class LargeModelsError(Exception):
    """An experiment's trained models are too large for a worker, so another process serves it."""

    def __init__(self, config: ExperimentConfig) -> None:
        self.config, self.models = config, tuple(sorted(config.model_names))


@lru_cache(maxsize=1024)
def _marks(version: int) -> dict[Side, list[bytes]]:
    """The mark of each side's tokens, without a unit and with one."""
    return {side: [make_mark(version, side, has) for has in (False, True)] for side in SIDES}


class CopiedSettings(NamedTuple):
    """What each decision copies from the configuration, whose own fields are slower to read."""

    version: int
    reward_low: float
    reward_high: float
    default_reward: float
    window_us: int
    aggregation: Aggregation
    clips: bool


class Snapshot:
    """An experiment as it was last read, and what chooses for it.

    `arm_sets` are those of its policies, and then those of any holdout's.
    """

    def __init__(
        self,
        stored: StoredExperiment,
        policies: ServedPolicies,
        arm_sets: Sequence[ArmSets],
        states: list[PolicyState],
        shelves: Shelves | None = None,
    ) -> None:
        self.stored, config = stored, stored.config
        self.teaches = config.is_contextual
        window_us = round(config.longest_window_s * 1e6)
        self.terms = CopiedSettings(
            version=stored.version,
            reward_low=config.reward_range[0],
            reward_high=config.reward_range[1],
            default_reward=config.default_reward,
            window_us=window_us,
            aggregation=config.reward_aggregation,
            clips=config.clip_rewards,
        )
        self.knows_people = bool(
            config.sticky_s
            or config.holdout
            or config.reads_history
            or config.uses_priors
            or config.catalogue
        )
        self.has_share_caps = bool(config.share_caps) and config.mode == "live"
        self.spent = 0  # the caps on counts that Redis has said are reached; see caps.lua
        self.marks = _marks(stored.version)
        self.share = config.challenger.share if config.challenger else None
        self.sticky = StickyDraws(stored, policies) if config.sticky_s else None
        self.expires_at = 0.0
        # A large catalogue's pages are filled in a thread.
        self._usual_count = 0 if policies.catalogue else len(policies.usual)
        is_live = config.mode == "live"
        self._chooser = Chooser(
            policies, arm_sets[0], states, "drawn" if is_live else "baseline", shelves
        )
        self.only_counts = self._chooser.ignores_context
        self._holdout = None
        if is_live and config.holdout and policies.holdout:
            self._holdout = (
                config.holdout,
                Chooser(policies.holdout, arm_sets[1], states, "holdout", shelves),
            )
        # Measured from the reply, this clock trails Redis's and never leads it.
        self._closing_offset_us = stored.read_at_us + window_us - stored.received_at_us

    def closes_at_us(self) -> int:
        """When the window of a decision made now closes, by Redis's clock."""
        return time.monotonic_ns() // 1000 + self._closing_offset_us

    def work_for(self, request: ChooseRequest) -> int:
        """Roughly what it takes to fill a request's slots, with one arm in one slot as 1."""
        slots, arms = request.listed_slots, len(request.arms or ()) or self._usual_count
        return len(slots) * arms * (_WORK_TO_EXCLUDE if any(one.exclude for one in slots) else 1)

    def chooser_for(self, holdout_place: bytes) -> Chooser:
        if holdout_place and self._holdout and self._holdout[0].includes(holdout_place):
            return self._holdout[1]
        return self._chooser


class Snapshots:
    """Each experiment's snapshot, refreshed on demand, once for all the requests that wait.

    Unless it `loads_large_models`, it raises LargeModelsError for an experiment that has any.
    """

    def __init__(self, link: Link, loads_large_models: bool = True) -> None:
        self._link, self._loads_large_models = link, loads_large_models
        # With the time at which to look again.
        self._large: dict[str, tuple[float, ExperimentConfig]] = {}
        self._latest: dict[str, Snapshot] = {}
        self._configured: dict[str, _Configured] = {}
        self._copies: WeakValueDictionary[str, CatalogueCopy] = WeakValueDictionary()
        self._next_turn = 0.0
        self._refreshing: dict[str, asyncio.Task[Snapshot]] = {}
        self._used: set[str] = set()  # since the last sweep
        self._forget_idle()

    def recent(self, name: str) -> Snapshot | None:
        if (snapshot := self._latest.get(name)) is None:
            return None
        if (overdue_s := (now := time.monotonic()) - snapshot.expires_at) < 0:
            return snapshot
        allowed_s = _AGE_PER_DEBT * (self._next_turn - now - _BURST_S)
        if snapshot.only_counts and overdue_s < min(allowed_s, _MAX_SPACED_AGE_S):
            return snapshot
        return None

    async def refresh(self, name: str) -> Snapshot:
        if (large := self._large.get(name)) and time.monotonic() < large[0]:
            raise LargeModelsError(large[1])
        if name not in self._refreshing:
            if (latest := self._latest.get(name)) and latest.only_counts:
                now = time.monotonic()
                furthest = now + _BURST_S + _MAX_SPACED_AGE_S / _AGE_PER_DEBT
                self._next_turn = min(max(self._next_turn, now) + _REFRESH_SPACING_S, furthest)
            self._refreshing[name] = asyncio.create_task(self._refresh(name))
        return await self._refreshing[name]

    async def served(self, stored: StoredExperiment) -> tuple[ServedPolicies, list[PolicyState]]:
        """An experiment's policies, and their states as of that read."""
        configured = await self._configured_for(stored)
        return configured.policies, await configured.states(stored, 0.0)

    async def chooser(self, stored: StoredExperiment) -> Chooser:
        """One for the policies themselves, as of that read."""
        configured = await self._configured_for(stored)
        policies, states = configured.policies, await configured.states(stored, 0.0)
        return Chooser(policies, policies.new_arm_sets(), states, "drawn", configured.shelves)

    async def _configured_for(self, stored: StoredExperiment) -> "_Configured":
        self._used.add(stored.name)
        configured = self._configured.get(stored.name)
        if configured is None or not await configured.stands(stored):
            await self._refuse_large_models(stored)
            files = {name: await read_model(self._link, name) for name in stored.config.model_names}
            if files:
                policies = await asyncio.to_thread(ServedPolicies, stored.config, files)
            else:
                policies = ServedPolicies(stored.config, files)
            configured = _Configured(self._link, stored, policies, self._shelves_for(stored))
            self._configured[stored.name] = configured
        return configured

    def _shelves_for(self, stored: StoredExperiment) -> Shelves | None:
        """Experiments on one catalogue share the worker's copy of it."""
        if (name := stored.config.catalogue) is None:
            return None
        copy = self._copies[name] = self._copies.get(name) or CatalogueCopy(self._link, name)
        return Shelves(self._link, stored.name, stored.config, copy)

    async def _refuse_large_models(self, stored: StoredExperiment) -> None:
        if self._loads_large_models:
            return
        sizes = [await model_field(self._link, one, "bytes") for one in stored.config.model_names]
        if sum(map(int, sizes)) > _LARGE_MODELS_BYTES:
            self._forget(stored.name)
            self._large[stored.name] = time.monotonic() + _MAX_AGE_S, stored.config
            raise LargeModelsError(stored.config)

    def _forget(self, name: str) -> None:
        for kept in (self._latest, self._configured, self._large):
            kept.pop(name, None)

    def _forget_idle(self) -> None:
        """Drops the experiments that have had no request lately, which frees deleted ones too."""
        for name in (
            self._latest.keys() | self._configured.keys() | self._large.keys()
        ) - self._used:
            self._forget(name)
        self._used.clear()
        asyncio.get_running_loop().call_later(_IDLE_S, self._forget_idle)

    async def _refresh(self, name: str) -> Snapshot:
        try:
            self._latest[name] = await self._read(name)
            return self._latest[name]
        except UnknownExperimentError:
            self._forget(name)
            raise
        finally:
            del self._refreshing[name]

    async def _read(self, name: str) -> Snapshot:
        earlier, asked_at = self._latest.get(name), time.monotonic()
        last = earlier.stored if earlier else None
        stored = await read_experiment(self._link, name, last, to_decide=True)
        if stored.config.follows_shifts and stored.counts.watch_for_shifts():
            known = stored.changed_at_us, stored.shifted_at_us
            await store_shift(self._link, name, stored.counts, known)
        snapshot = await (await self._configured_for(stored)).snapshot(stored)
        snapshot.expires_at = asked_at + _MAX_AGE_S
        return snapshot


class _Configured:
    """An experiment's policies, arm sets and learned models, which its snapshots share.

    They are kept until the configuration or a trained model's file changes.
    """

    def __init__(
        self,
        link: Link,
        stored: StoredExperiment,
        policies: ServedPolicies,
        shelves: Shelves | None,
    ) -> None:
        self._link, self.shelves = link, shelves
        self._changed_at_us = stored.changed_at_us
        self.policies = policies
        self._renew_arm_sets()
        config, self._learned = stored.config, None
        self._state_types = config.state_types
        if config.is_contextual:
            self._learned = LearnedModels(stored.name, config.reward_range, config.default_reward)
        self._models: Sequence[PolicyState] = []
        self._models_revision, self._models_current_at = -1, -math.inf
        self._solving: asyncio.Task[None] | None = None

    def _renew_arm_sets(self) -> None:
        self._arm_sets = [
            one.new_arm_sets() for one in (self.policies, self.policies.holdout) if one
        ]
        self._arm_sets_since = time.monotonic()

    async def stands(self, stored: StoredExperiment) -> bool:
        """Whether the configuration and its trained models' files are still the same."""
        if stored.changed_at_us != self._changed_at_us:
            return False
        for name, digest in self.policies.digests.items():
            if await model_field(self._link, name, "digest") != digest.encode():
                return False
        return True

    async def snapshot(self, stored: StoredExperiment) -> Snapshot:
        due = time.monotonic() > self._arm_sets_since + stored.config.forget_arms_after_s / 8
        if due or any(len(one.offered) > MAX_CACHED_ARMS for one in self._arm_sets):
            await mark_offered(self._link, stored, self._arm_sets[0].offered)
            self._renew_arm_sets()
        if self.policies.catalogue:
            await keep_catalogue(self._link, stored, self.policies.catalogue.packed)
        states = await self.states(stored, _MAX_MODEL_AGE_S)
        return Snapshot(stored, self.policies, self._arm_sets, states, self.shelves)

    async def states(self, stored: StoredExperiment, max_age_s: float) -> list[PolicyState]:
        """The counts of this read, and models that were current at most so long before it."""
        if self._learned is None:
            return [stored.counts]
        now = time.monotonic()
        if self._models_revision >= stored.model_revision:
            self._models_current_at = now
        while self._models_current_at < now:
            if self._solving is None or self._solving.done():
                self._solving = asyncio.create_task(self._solve(self._learned))
                # If nobody waits for it, its failure shows in the request that tries next.
                self._solving.add_done_callback(lambda task: task.cancelled() or task.exception())
            if now < self._models_current_at + max_age_s:
                break
            await self._solving
            if max_age_s:
                break
        return [stored.counts, *(replace(m, pending=stored.counts.pending) for m in self._models)]

    async def _solve(self, learned: LearnedModels) -> None:
        """Fetches what has changed, and solves it in a thread so that estimates are quick."""
        asked_at = time.monotonic()
        await learned.update(self._link)
        models = [
            model for model in (learned.linear, learned.auto) if type(model) in self._state_types
        ]
        for state in models:
            await asyncio.to_thread(attrgetter("model"), state)
        self._models = models
        self._models_revision, self._models_current_at = learned.revision, asked_at
