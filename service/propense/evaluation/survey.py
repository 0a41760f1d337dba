"""A first, light pass over a log, for what must be known before any row is scored."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from propense.domain.errors import LogError
from propense.log.reading import Batch, Trial
from propense_policies.arrays import Ints

FIELDS = frozenset({"timestamp", "reward_low", "reward_high", "floor"})

_ROWS_PER_TIME_SAMPLE = 1000
_SAMPLES_PER_RANGE = 200
_LEAST_PROPENSITY = 1e-100
_MAX_REWARD = 1e30


@dataclass
class Span:
    low: float = math.inf
    high: float = -math.inf

    def widen(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, float(low)), max(self.high, float(high))


@dataclass
class Survey:
    """`asked_range` is the user's word on the rewards, which outranks the log's."""

    asked_range: tuple[float, float] | None
    rows_by_source: Counter[str] = field(default_factory=Counter)
    experiments: set[str | None] = field(default_factory=set)
    played: set[str] = field(default_factory=set)
    min_propensity: float = 1.0
    floor: float = 0.0  # the latest
    trial: Trial | None = None
    rewards: Span = field(default_factory=Span)
    declared: Span = field(default_factory=Span)
    all_declared: bool = True
    times: Span = field(default_factory=Span)
    all_timed: bool = True
    in_time_order: bool = True
    _time_samples: list[Ints] = field(default_factory=list)
    _arm_runs: int = 0
    _reward_rises: bool = False
    _reward_falls: bool = False

    def add(self, batch: Batch) -> None:
        self.experiments.add(batch.experiment)
        self.trial = batch.trial
        self.rows_by_source[batch.source] += len(batch)
        indices = np.asarray(batch.arm.indices)
        used = np.flatnonzero(np.bincount(indices))
        self.played.update(map(str, batch.arm.dictionary.take(used).to_pylist()))
        self._arm_runs += int(np.count_nonzero(indices[1:] != indices[:-1]))
        self._reward_rises |= bool((batch.reward[1:] > batch.reward[:-1]).any())
        self._reward_falls |= bool((batch.reward[1:] < batch.reward[:-1]).any())
        self.min_propensity = min(self.min_propensity, float(batch.propensity.min()))
        if self.min_propensity < _LEAST_PROPENSITY:
            _refuse(batch, int(batch.propensity.argmin()), "propensity", "is too small to weigh by")
        if batch.floor is not None:
            self.floor = float(batch.floor[-1])
        self._add_rewards(batch)
        if batch.timestamp is None:
            self.all_timed = False
        else:
            times = batch.timestamp
            self.in_time_order &= bool(times[0] >= self.times.high and (np.diff(times) >= 0).all())
            self.times.widen(times.min(), times.max())
            self._time_samples.append(times[::_ROWS_PER_TIME_SAMPLE].copy())

    def _add_rewards(self, batch: Batch) -> None:
        self.rewards.widen(batch.reward.min(), batch.reward.max())
        bounds: tuple[object, object] = self.asked_range or (-_MAX_REWARD, _MAX_REWARD)
        if batch.reward_low is None or batch.reward_high is None:
            self.all_declared = False
        else:
            self.declared.widen(batch.reward_low.min(), batch.reward_high.max())
            bounds = self.asked_range or (batch.reward_low, batch.reward_high)
        outside = np.less(batch.reward, bounds[0]) | np.greater(batch.reward, bounds[1])  # type: ignore[call-overload]
        if outside.any():
            advice = "is outside the range of rewards; mend it, or give a wider --reward-range"
            _refuse(batch, int(outside.argmax()), "reward", advice)

    @property
    def rows(self) -> int:
        return self.rows_by_source.total()

    def experiment(self) -> str | None:
        if len(self.experiments) > 1:
            names = ", ".join(sorted(name or "(unnamed)" for name in self.experiments)[:20])
            raise LogError(
                f"the log holds {len(self.experiments)} experiments ({names}), whose rows cannot "
                "be pooled; choose one with --experiment NAME"
            )
        return next(iter(self.experiments))

    def known_range(self) -> tuple[float, float] | None:
        """A range that does not depend on which rewards happened to occur."""
        if self.asked_range:
            return self.asked_range
        if self.all_declared:
            return self.declared.low, self.declared.high
        return (0.0, 1.0) if self.rewards.low >= 0 and self.rewards.high <= 1 else None

    def reward_range(self) -> tuple[float, float]:
        return self.known_range() or (min(self.rewards.low, 0.0), max(self.rewards.high, 0.0))

    def time_boundaries(self) -> Ints:
        """Times that cut the log into ranges small enough to sort in memory."""
        samples = np.sort(np.concatenate(self._time_samples))
        return np.unique(samples[_SAMPLES_PER_RANGE::_SAMPLES_PER_RANGE])

    def sorted_by(self) -> str | None:
        """The column that a log without times has evidently been sorted by."""
        if self.all_timed or self.rows < 20 * max(len(self.played), 2):
            return None
        if len(self.played) > 1 and self._arm_runs < len(self.played):
            return "arm"
        return "reward" if self._reward_rises != self._reward_falls else None


def _refuse(batch: Batch, index: int, column: str, problem: str) -> None:
    value = getattr(batch, column)[index]
    raise LogError(f"{batch.source}, row {batch.rows[index]}, column {column!r}: {value} {problem}")
