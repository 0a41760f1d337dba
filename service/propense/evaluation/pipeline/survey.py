"""What a first, light pass over a log finds, which must be known before any row is scored."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from propense.domain import limits
from propense.domain.errors import LogError
from propense.evaluation.holdout.groups import VersionGroups, groups_by_version
from propense.evaluation.sums.additive import Summable, by_key, latest, merged
from propense.log.read.batch import Batch, Trial
from propense_policies.arrays import Bounds, Ints

_ROWS_PER_TIME_SAMPLE = 125
_ROWS_PER_RANGE = 200_000  # A log is sorted in ranges of time, each held in memory.
_LEAST_PROPENSITY = 1e-100
_MAX_REWARD = 1e30


@dataclass
class Span(Summable):
    low: float = merged(min, lambda: math.inf)
    high: float = merged(max, lambda: -math.inf)

    @classmethod
    def of(cls, values: Sequence[float]) -> Self:
        return cls(min(values), max(values)) if values else cls()

    def in_seconds(self) -> tuple[float, float]:
        """A span of times, which is 0 to 0 if there were none."""
        return (self.low / 1e6, self.high / 1e6) if self.low <= self.high else (0.0, 0.0)


@dataclass
class ValueSurvey(Summable):
    """Where the rewards, or a metric's values, lie and could have lain."""

    asked: Bounds | None = merged(latest, lambda: None)  # by the user; it outranks the log's
    seen: Span = field(default_factory=Span)
    declared: Span = field(default_factory=Span)
    all_declared: bool = merged(operator.and_, lambda: True)
    all_binary: bool = merged(operator.and_, lambda: True)
    rises: bool = merged(operator.or_, bool)
    falls: bool = merged(operator.or_, bool)

    @classmethod
    def of(cls, batch: Batch, column: str, asked: Bounds | None) -> Self:
        values, lows, highs = (getattr(batch, column + end) for end in ("", "_low", "_high"))
        is_declared = lows is not None and highs is not None
        low, high = asked or ((lows, highs) if is_declared else (-_MAX_REWARD, _MAX_REWARD))
        if (outside := (values < low) | (values > high)).any():
            advice = "is outside the range of rewards; mend it, or give a wider --reward-range"
            _refuse(batch, int(outside.argmax()), column, advice)
        return cls(
            asked,
            Span(float(values.min()), float(values.max())),
            Span(float(lows.min()), float(highs.max())) if is_declared else Span(),
            is_declared,
            bool(((values == 0) | (values == 1)).all()),
            bool((values[1:] > values[:-1]).any()),
            bool((values[1:] < values[:-1]).any()),
        )

    def known_range(self) -> Bounds | None:
        """A range that does not depend on which values happened to occur."""
        if self.asked:
            return self.asked
        if self.all_declared:
            return self.declared.low, self.declared.high
        return (0.0, 1.0) if self.all_binary else None

    def range(self) -> Bounds:
        seen = min(self.seen.low, 0.0), max(self.seen.high, 0.0)
        return self.known_range() or ((0.0, 1.0) if seen[0] == 0 and seen[1] <= 1 else seen)


def _first_slots(earlier: dict[str, None], later: dict[str, None]) -> dict[str, None]:
    return earlier | later if len(earlier) <= limits.SLOTS else earlier


def _one_trial(earlier: Trial | None, later: Trial | None) -> Trial | None:
    if not (earlier and later):
        return earlier or later
    if earlier != replace(later, last_version=earlier.last_version):
        raise LogError(
            f"the log has two trials, whose rows cannot be pooled. {earlier.sentence()} Then: "
            f"{later.sentence()} Choose one trial with --since or --until"
        )
    newest = max(earlier, later, key=lambda trial: trial.last_version)
    return replace(newest, first_version=min(earlier.first_version, later.first_version))


@dataclass
class Survey(Summable):
    """What a first pass found in some rows, of which there must be at least one."""

    rows_by_source: dict[str, int] = merged(by_key, dict)
    experiments: set[str | None] = merged(operator.ior, set)
    played: dict[str, int] = merged(by_key, dict)  # each arm's rows
    slots: dict[str, None] = merged(_first_slots, dict)  # in the order in which they were met
    min_propensity: float = merged(min, lambda: 1.0)
    floor: float = merged(latest, float)
    is_own: bool = merged(operator.and_, lambda: True)  # whether Propense wrote it
    trial: Trial | None = merged(_one_trial, lambda: None)
    rewards: ValueSurvey = field(default_factory=ValueSurvey)
    # The metric, or else the rewards again.
    evaluated: ValueSurvey = field(default_factory=ValueSurvey)
    lower_is_better: bool = merged(latest, bool)
    is_sticky: bool = merged(operator.or_, bool)
    groups: dict[float, VersionGroups] = merged(by_key, dict)  # for the holdout, by version
    times: Span = field(default_factory=Span)
    all_timed: bool = merged(operator.and_, lambda: True)
    in_time_order: bool = merged(operator.and_, lambda: True)
    time_samples: list[Ints] = field(default_factory=list)
    arm_runs: int = 0
    # The rows that the reader left out or skipped, by their reason.
    left_out: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    is_dsjson: bool = merged(operator.or_, bool)
    logging_only: Span = field(default_factory=Span)  # the times of the rows of that mode

    @classmethod
    def of(cls, batch: Batch, asked_range: Bounds | None) -> Self:
        if (least := float(batch.propensity.min())) < _LEAST_PROPENSITY:
            _refuse(batch, int(batch.propensity.argmin()), "propensity", "is too small to weigh by")
        indices, times = np.asarray(batch.arm.indices), batch.timestamp
        used = np.flatnonzero(counts := np.bincount(indices))
        names = map(str, batch.arm.dictionary.take(used).to_pylist())
        rewards = ValueSurvey.of(batch, "reward", asked_range if batch.metric is None else None)
        return cls(
            rows_by_source={batch.source: len(batch)},
            experiments={batch.experiment},
            played=dict(zip(names, counts[used].tolist(), strict=True)),
            slots=dict.fromkeys(filter(None, batch.slot.values if batch.slot else ())),
            min_propensity=least,
            floor=0.0 if batch.floor is None else float(batch.floor[-1]),
            is_own=batch.floor is not None,
            is_dsjson=batch.weight is not None and batch.held_out is None,
            trial=batch.trial,
            rewards=rewards,
            evaluated=deepcopy(rewards)
            if batch.metric is None
            else ValueSurvey.of(batch, "metric", asked_range),
            lower_is_better=batch.lower_is_better,
            is_sticky=batch.is_sticky,
            groups=groups_by_version(batch),
            times=Span() if times is None else Span(float(times.min()), float(times.max())),
            all_timed=times is not None,
            in_time_order=times is None or bool((times[1:] >= times[:-1]).all()),
            time_samples=[] if times is None else [times[::_ROWS_PER_TIME_SAMPLE].copy()],
            arm_runs=int(np.count_nonzero(indices[1:] != indices[:-1])),
        )

    def __iadd__(self, later: Self) -> Self:
        self.in_time_order &= self.times.high <= later.times.low
        return super().__iadd__(later)

    @property
    def rows(self) -> int:
        return sum(self.rows_by_source.values())

    def experiment(self) -> str | None:
        if len(self.experiments) > 1:
            names = ", ".join(sorted(name or "(unnamed)" for name in self.experiments)[:20])
            raise LogError(
                f"the log holds {len(self.experiments)} experiments ({names}), whose rows cannot "
                "be pooled; choose one with --experiment NAME"
            )
        return next(iter(self.experiments))

    def slots_from_the_top(self) -> list[str]:
        """The slots in the order of their numbers, or else as they were met."""
        are_numbers = all(slot.isdecimal() for slot in self.slots)
        return sorted(self.slots, key=int) if are_numbers else list(self.slots)

    def time_boundaries(self, parts: int | None = None) -> Ints:
        """Times that cut the log into about equal parts; by default, small enough to sort."""
        samples = np.sort(np.concatenate(self.time_samples))
        parts = parts or -(-len(samples) * _ROWS_PER_TIME_SAMPLE // _ROWS_PER_RANGE)
        return np.unique(samples[np.arange(1, parts) * len(samples) // parts])

    def sorted_by(self) -> str | None:
        """The column that a log without times has evidently been sorted by."""
        if self.all_timed or self.rows < 20 * max(len(self.played), 2):
            return None
        if len(self.played) > 1 and self.arm_runs < len(self.played):
            return "arm"
        surveys = {"reward": self.rewards, "metric": self.evaluated}
        return next((name for name, one in surveys.items() if one.rises != one.falls), None)


def _refuse(batch: Batch, index: int, column: str, problem: str) -> None:
    value = getattr(batch, column)[index]
    raise LogError(f"{batch.source}, row {batch.rows[index]}, column {column!r}: {value} {problem}")
