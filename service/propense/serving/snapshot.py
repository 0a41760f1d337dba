"""A worker's recent view of each experiment, and the distributions computed from it."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from pydantic_core import to_json

from propense.errors import RequestError, UnknownExperimentError
from propense.experiment import arm_features, arm_ids
from propense.serving.messages import ChooseRequest
from propense.store.experiments import State, Totals, read_state
from propense.store.link import Link
from propense.store.records import Head, Slate
from propense.validation import Features
from propense_policies import ArmStats, Sampler

MAX_AGE_S = 0.1
_MAX_CACHED_ARMS = 100_000
_UNPLAYED = Totals()


def sampler_for(state: State, arms: Sequence[str]) -> Sampler:
    config = state.config
    pulls, reward_sum = np.array([state.arms.get(arm, _UNPLAYED) for arm in arms]).T
    stats = ArmStats.from_sums(pulls, reward_sum, config.reward_range)
    return Sampler(config.policy.probabilities(stats), config.floor)


def slate_for(state: State, arms: Sequence[str], features: Mapping[str, Features]) -> Slate:
    config = state.config
    document = {
        "policy": config.policy,
        "floor": config.floor,
        "window_us": round(config.reward_window_s * 1e6),
        "arms": arms,
        "arm_features": {arm: features[arm] for arm in arms if arm in features},
    }
    return Slate.of(to_json(document))


@dataclass(slots=True)
class Distribution:
    """The odds of one set of eligible arms, with the bytes that its decisions share."""

    arms: tuple[str, ...]
    sampler: Sampler
    vector: bytes
    slate: Slate
    heads: dict[int, tuple[Head, bytes]] = field(default_factory=dict)


class Snapshot:
    def __init__(self, state: State, asked_at: float) -> None:
        self.state = state
        self.expires_at = asked_at + MAX_AGE_S
        # Measured from the reply, this clock trails Redis's and never leads it.
        self._closing_offset_us = (
            state.read_at_us
            + round(state.config.reward_window_s * 1e6)
            - time.monotonic_ns() // 1000
        )
        self._cached: dict[tuple[str, ...], Distribution] = {}
        self._cached_arms = 0

    def closes_at_us(self) -> int:
        """When the window of a decision made now closes, by Redis's clock."""
        return time.monotonic_ns() // 1000 + self._closing_offset_us

    def head(self, distribution: Distribution, index: int) -> tuple[Head, bytes]:
        """The head of a decision for this arm, also in packed form."""
        if index not in distribution.heads:
            config = self.state.config
            propensity = distribution.sampler.probabilities.item(index)
            low, high = config.reward_range
            arm = distribution.arms[index]
            head = Head(self.state.version, propensity, low, high, config.default_reward, arm)
            distribution.heads[index] = head, head.pack()
        return distribution.heads[index]

    def distribution(self, request: ChooseRequest) -> Distribution:
        if request.arms is None and not request.exclude:
            return self._configured
        arms = self.state.config.arm_ids if request.arms is None else arm_ids(request.arms)
        excluded = set(request.exclude or ())
        eligible = tuple(arm for arm in arms if arm not in excluded)
        if arms and not eligible:
            raise RequestError("exclude: it leaves no arm to choose from")
        shared = self._cached.get(eligible) or self._compute(eligible)
        if own_features := arm_features(request.arms or []):
            slate = slate_for(self.state, eligible, self.state.config.arm_features | own_features)
            return Distribution(eligible, shared.sampler, shared.vector, slate)
        return shared

    @cached_property
    def _configured(self) -> Distribution:
        return self._compute(self.state.config.arm_ids)

    def _compute(self, arms: tuple[str, ...]) -> Distribution:
        if not arms:
            raise RequestError("arms: give at least one, in the request or in the experiment")
        sampler = sampler_for(self.state, arms)
        slate = slate_for(self.state, arms, self.state.config.arm_features)
        distribution = Distribution(
            arms, sampler, sampler.probabilities.astype("<f8").tobytes(), slate
        )
        self._cached_arms += len(arms)
        if self._cached_arms <= _MAX_CACHED_ARMS:
            self._cached[arms] = distribution
        return distribution


class Snapshots:
    """Refreshes on demand, once for all the requests that are waiting."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._latest: dict[str, Snapshot] = {}
        self._refreshing: dict[str, asyncio.Task[Snapshot]] = {}

    def recent(self, name: str) -> Snapshot | None:
        snapshot = self._latest.get(name)
        return snapshot if snapshot and time.monotonic() < snapshot.expires_at else None

    async def refresh(self, name: str) -> Snapshot:
        if name not in self._refreshing:
            self._refreshing[name] = asyncio.create_task(self._read(name))
        return await self._refreshing[name]

    async def _read(self, name: str) -> Snapshot:
        earlier = self._latest.get(name)
        asked_at = time.monotonic()
        try:
            state = await read_state(self._link, name, earlier.state if earlier else None)
        except UnknownExperimentError:
            self._latest.pop(name, None)
            raise
        finally:
            del self._refreshing[name]
        self._latest[name] = Snapshot(state, asked_at)
        return self._latest[name]
