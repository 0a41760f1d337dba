"""How a policy would have done learning from nothing, on its own choices (Li et al., 2011).

Each row is kept with a probability in proportion to its importance weight. The kept rows are
then distributed like the policy's own traffic, and it learns from those alone.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from propense.domain.errors import LogError
from propense.evaluation.intervals.row_scores import ConfidenceSequence, Score
from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.schedule import Schedule
from propense.evaluation.pipeline.stream import Log
from propense.evaluation.results import (
    CHECKPOINT_GROWTH,
    Checkpoint,
    Estimate,
    PolicyResult,
    Terms,
    rounded,
)
from propense.evaluation.sums.weights import ImportanceWeights
from propense.evaluation.targets.base import Target
from propense_policies.arrays import Floats

_LEAST_KEPT = 30
_ALWAYS_ENOUGH = 1000


def replay(
    log: Log, blocks: Iterable[Block], targets: Sequence[Target], terms: Terms, seed: int
) -> list["Replay"]:
    """Runs each target through the blocks, and returns the finished runs."""

    def weight_bound(target: Target) -> float:
        # A learner may come to want any arm with certainty.
        if target.learns:
            return 1 / log.survey.min_propensity
        with log.blocks() as each:
            return _largest_weight(target, each)

    runs = [Replay(target, weight_bound(target), terms, seed) for target in targets]
    for block, ends_period in Schedule().cut(blocks):
        for run in runs:
            run.add(block)
            if ends_period:
                run.end_period()
    return runs


def _largest_weight(target: Target, blocks: Iterable[Block]) -> float:
    """The largest weight of a target that does not learn, over all playable arms if listed."""
    largest = 1.0
    for block in blocks:
        choice = target.choose_within_caps(block)
        weights = choice.chosen / block.propensity
        if choice.distribution is not None and block.logged is not None:
            weights = choice.distribution / np.where(block.logged > 0, block.logged, np.inf)
        largest = max(largest, float(weights.max()))
    return largest


class _Mean:
    """The mean reward of some rows, with its confidence sequence."""

    def __init__(self) -> None:
        self.interval = ConfidenceSequence()
        self.rows = 0
        self._sum = self._weight = 0.0

    def add(self, block: Block) -> None:
        self.interval.add(Score(block.reward, 0.0), Score(1 - block.reward, 0.0), block)
        self.rows += len(block)
        self._sum += block.total(block.raw_reward)
        self._weight += block.total(1.0)

    @property
    def value(self) -> float | None:
        return self._sum / self._weight if self.rows else None

    def bounds(self, alpha: float) -> tuple[float, float]:
        return self.interval.of_value(alpha) if self.rows else (0.0, 1.0)


class Replay:
    """One target's run through the log. Its weights are those of all the rows, kept or not."""

    def __init__(self, target: Target, weight_bound: float, terms: Terms, seed: int) -> None:
        self._target = target
        self._weight_bound = weight_bound
        # One run of a learning policy is not every run, whatever the bound says of this one.
        self._terms = replace(terms, kind="approximate")
        # A stream of its own: a log simulated from the same seed must not correlate with it.
        self._random = np.random.default_rng([seed, *b"replay"])
        self._kept, self._logged = _Mean(), _Mean()
        self._until_refit = 1
        self._weights = ImportanceWeights()
        self._history: list[Checkpoint] = []

    def add(self, block: Block) -> None:
        if block.has_pages:
            raise LogError(
                "--replay does not go with a log that has slots: it keeps a decision only if the "
                "candidate would have made it, and whole pages almost never match"
            )
        self._logged.add(block)
        # A row is kept if the target's probability of its arm is above the row's threshold.
        thresholds = self._random.random(len(block)) * self._weight_bound * block.propensity
        start = 0
        while start < len(block):
            # Enough rows to reach the next refit, most of the time.
            reach = 2 * self._until_refit * self._weight_bound if self._target.learns else np.inf
            rows = slice(start, int(min(start + reach, len(block))))
            start += self._play(block.take(rows), thresholds[rows])

    def _play(self, block: Block, thresholds: Floats) -> int:
        """Plays the rows up to the next refit, and returns how many that was."""
        choice = self._target.choose_within_caps(block)
        kept, used = np.flatnonzero(choice.chosen > thresholds), len(block)
        if self._target.learns and len(kept) >= self._until_refit:
            kept = kept[: self._until_refit]
            used = int(kept[-1]) + 1
        seen, choice = block.take(slice(used)), choice.take(slice(used))
        self._weights.add(seen, choice, choice.chosen / seen.propensity)
        if len(kept):
            self._kept.add(played := block.take(kept))
            self._target.observe(played)
            self._until_refit -= len(kept)
        if self._until_refit <= 0:
            self._target.refit()
            self._until_refit = 1 + self._kept.rows // 100
        return used

    def end_period(self) -> None:
        self._kept.interval.update_guesses()
        self._logged.interval.update_guesses()
        if not self._history or self._logged.rows >= self._history[-1].rows * CHECKPOINT_GROWTH:
            self._history.append(Checkpoint(self._logged.rows, self._lift()))

    def _lift(self) -> Estimate:
        kept, logged = (mean.bounds(self._terms.alpha / 2) for mean in (self._kept, self._logged))
        point = None if self._kept.value is None else self._kept.value - (self._logged.value or 0)
        return self._terms.lift(point, (kept[0] - logged[1], kept[1] - logged[0]))

    def result(self, policy: str, log_obstacle: str | None) -> PolicyResult:
        kept, rows, lift = self._kept.rows, self._logged.rows, self._lift()
        obstacle = log_obstacle or self._weights.obstacle()
        if not obstacle and kept < min(max(_LEAST_KEPT, rows / 100), _ALWAYS_ENOUGH):
            obstacle = (
                f"Replay kept only {kept:,} of {rows:,} rows, too few to name a winner: it keeps "
                f"about one in {self._weight_bound:,.0f}, which the smallest propensity sets. "
                "Leave out --replay, or log with a higher floor."
            )
        verdict = self._terms.verdict(lift, obstacle)
        value = self._terms.value(self._kept.value, self._kept.bounds(self._terms.alpha))
        more_rows, margin = None, (lift.high - lift.low) / 2
        if verdict == "undecided" and lift.value and abs(lift.value) > margin / 1000:
            # Intervals shrink about as 1/√rows.
            growth = max((margin / lift.value) ** 2, 1.1)
            more_rows = rounded(rows * (growth - 1))
        reason = f"{self._terms.reason(lift, more_rows)} Replay kept {kept:,} of {rows:,} rows."
        earlier = [point for point in self._history if point.rows < rows]
        return PolicyResult(
            policy=policy,
            verdict=verdict,
            reason=obstacle or reason,
            value=value,
            lift=lift,
            estimates={"replay": value},
            omitted={},
            diagnostics=self._weights.diagnostics(),
            more_rows_needed=more_rows,
            rows_kept=kept,
            history=[*earlier, Checkpoint(rows, lift)],
            weights=self._weights.histogram(),
        )
