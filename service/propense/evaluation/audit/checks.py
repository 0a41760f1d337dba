"""The sums by which a log is audited, and the rows that go into them."""

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from propense.evaluation.audit.periods import FALSE_ALARM, PARTS, ROUNDING, PeriodCheck
from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.stream import Log
from propense.evaluation.results import ArmFrequency, Audit
from propense.evaluation.sums.additive import Summable, by_key, merged, padded_sum
from propense.log.read.batch import NO_UNIT
from propense_policies.arrays import Floats

ARMS_SHOWN = 20
_UNITS_REMEMBERED = 1 << 24


@dataclass
class LogChecks(Summable):
    """The mean reward, and each arm's plays against its logged probabilities."""

    rows: int = 0
    decisions: int = 0
    weight: float = 0.0  # the rows before any subsampling
    heaviest: float = merged(max, lambda: 1.0)  # the most that one row stands for
    reward: float = 0.0
    # By arm: its plays, and the mean and the variance of that count.
    plays: dict[str, Floats] = merged(by_key, dict)
    periods: PeriodCheck = field(default_factory=PeriodCheck)
    lists_arms: bool = merged(operator.and_, lambda: True)
    first_time_us: float = merged(min, lambda: math.inf)

    @property
    def logged_value(self) -> float:
        return self.reward / self.weight * (self.rows / self.decisions)

    def watch(self, log: Log, blocks: Iterable[Block]) -> Iterator[Block]:
        """Yields the blocks unchanged, and adds them to these checks. Read it to its end."""
        plays, survey = np.zeros((3, 0)), log.survey
        first_draws = _FirstDraws(log) if log.query.by_unit else None
        # In a log that was sorted by its outcomes, no stretch is a fair sample.
        checks_periods = not (survey.sorted_by() or log.query.holdout)
        starts = np.arange(1, PARTS) * log.rows // PARTS - log.rows_before
        times = survey.time_boundaries(PARTS) if survey.all_timed else None
        for block in blocks:
            is_draw = first_draws.among(block) if first_draws else None
            if block.logged is not None and (is_draw is None or is_draw.any()):
                draws = block if is_draw is None else block.take(np.flatnonzero(is_draw))
                plays = padded_sum(plays, _plays(draws))
            if checks_periods:
                is_timed = times is not None and block.timestamp is not None
                cuts = block.timestamp.searchsorted(times) if is_timed else starts - self.rows  # type: ignore[union-attr, arg-type]
                self._add_periods(block, [0, *cuts.clip(0, len(block)), len(block)], is_draw)
            self.reward += block.total(block.raw_reward)
            self.weight += block.total(1.0)
            if block.row_weight is not None:
                self.heaviest = max(self.heaviest, block.row_weight.max())
            self.rows += len(block)
            self.decisions += block.decisions
            yield block
        self.plays = {item.id: sums for item, sums in zip(log.codes.items, plays.T, strict=False)}
        self.lists_arms, self.first_time_us = log.lists_arms, log.first_time_us

    def _add_periods(
        self, block: Block, cuts: list[int], is_draw: NDArray[np.bool_] | None
    ) -> None:
        if block.starts is not None:  # A page's slots are drawn together.
            is_first = np.bincount(block.starts, minlength=len(block)) > 0
            is_draw = is_first if is_draw is None else is_draw & is_first
        # Events that were dropped need not be a fair sample.
        is_fair = block.row_weight is None or (block.row_weight == 1).all()
        arms, times = block.at_logged_arm(block.arms), block.timestamp
        for part, (start, stop) in enumerate(pairwise(cuts)):
            if start < stop:
                rows = slice(start, stop)
                self.periods.add_rows(part, stop - start, None if times is None else times[rows])
                if is_fair:
                    draws = slice(None) if is_draw is None else is_draw[rows]
                    self.periods.add_draws(part, arms[rows][draws], block.propensity[rows][draws])

    def audit(self, log: Log, duplicate_ids: int | None) -> Audit:
        names = list(self.plays)
        played, expected, variance = np.array([*self.plays.values()]).reshape(-1, 3).T
        # Bernstein's bound for martingales, shared among the arms.
        log_term = math.log(2 * (len(names) + 1) / FALSE_ALARM)
        tolerance = np.sqrt(2 * variance * log_term) + 2 * self.heaviest * log_term / 3
        tolerance += 0 if log.query.split else ROUNDING * expected
        agrees = np.abs(played - expected) <= tolerance
        arms = [
            ArmFrequency(names[at], round(played[at]), expected.item(at), agrees.item(at))
            for at in np.lexsort((-expected, agrees))[:ARMS_SHOWN].tolist()
            if expected[at] > 0
        ]
        finding: Literal["agree", "disagree"] = "agree" if agrees.all() else "disagree"
        return Audit(
            duplicate_ids,
            finding if names else "unchecked",
            arms,
            log.survey.min_propensity,
            self.periods.worst([item.id for item in log.codes.items]),
        )


def _plays(block: Block) -> Floats:
    """By arm code: the plays, and the mean and the variance of that count."""
    assert block.logged is not None
    if block.row_weight is not None:
        return _subsampled_plays(block, block.logged, block.row_weight[:, None])
    size, means, squares = len(block.codes.items), block.logged, None
    if len(block.arms) == 1:
        # Summing long rows is several times quicker than summing many short ones.
        width, fold = means.shape[1], math.gcd(len(block), 64)
        folded = means.reshape(-1, fold * width)
        sums = folded.sum(axis=0), np.einsum("ij,ij->j", folded, folded)
        means, squares = (one.reshape(fold, width).sum(axis=0) for one in sums)
    variances = means - (means**2 if squares is None else squares)
    arms = block.arms.ravel().clip(0)  # Padding adds only zeros.
    return np.array(
        [
            np.bincount(block.at_logged_arm(block.arms), minlength=size),
            np.bincount(arms, means.ravel(), size),
            np.bincount(arms, variances.ravel().clip(0), size),
        ],
        float,
    )


def _subsampled_plays(block: Block, logged: Floats, weight: Floats) -> Floats:
    """As `_plays`, where a row stands for `weight` rows. Dropping adds a variance of its own."""
    is_played = np.arange(logged.shape[1]) == block.position[:, None]
    variances = logged * (1 - logged) + (weight - 1) * (is_played - logged) ** 2
    arms = np.broadcast_to(block.arms, logged.shape).ravel().clip(0)
    cells = (weight * values for values in (is_played, logged, variances.clip(0)))
    return np.array([np.bincount(arms, one.ravel(), len(block.codes.items)) for one in cells])


class _FirstDraws:
    """Picks each unit's first row, where later ones may only repeat its draw.

    A unit whose hash collides with an earlier one's is skipped, which biases nothing. On a cluster,
    each part of the log takes its own share of the hashes.
    """

    def __init__(self, log: Log) -> None:
        self._seen = np.zeros(_UNITS_REMEMBERED, bool)
        self._part, self._part_count = log.number, log.part_count

    def among(self, block: Block) -> NDArray[np.bool_]:
        units = block.unit_hashes
        places, firsts = np.unique(units % np.uint64(_UNITS_REMEMBERED), return_index=True)
        is_draw = np.asarray(units == NO_UNIT)
        is_draw[firsts[~self._seen[places] & (places % self._part_count == self._part)]] = True
        self._seen[places] = True
        return is_draw
