"""Scores blocks into a small summary for each candidate, for files, clusters and live trials."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from propense.evaluation.holdout.judgement import HoldoutJudgement
from propense.evaluation.holdout.tally import HoldoutTally
from propense.evaluation.intervals.judgement import Judgement
from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.breakdown import Breakdown, SegmentKey
from propense.evaluation.pipeline.predicting import MeanReward, ModelledReward
from propense.evaluation.pipeline.schedule import Schedule
from propense.evaluation.results import CHECKPOINT_GROWTH, Checkpoint, PolicyResult, Terms
from propense.evaluation.sums.additive import Summable, by_key, merged
from propense.evaluation.sums.tally import Tally
from propense.evaluation.targets.base import Target


def judgement_of(
    tally: Tally | HoldoutTally, terms: Terms, log_obstacle: str | None = None
) -> Judgement | HoldoutJudgement:
    if isinstance(tally, HoldoutTally):
        return HoldoutJudgement(tally, terms, log_obstacle)
    return Judgement(tally, terms, log_obstacle)


@dataclass
class Candidate(Summable):
    """A tally of all the rows, one for each segment of a breakdown, and the lift as they grew."""

    whole: Tally | HoldoutTally = field(default_factory=Tally)
    segments: dict[SegmentKey, Tally | HoldoutTally] = merged(by_key, dict)
    history: list[Checkpoint] = merged(lambda earlier, later: earlier, list)

    def checkpoint(self, terms: Terms) -> None:
        rows = self.whole.rows
        is_due = not self.history or rows >= self.history[-1].rows * CHECKPOINT_GROWTH
        if rows and is_due and terms.method != "fixed":
            self.history.append(Checkpoint(rows, judgement_of(self.whole, terms).lift))

    def in_detail(
        self,
        result: PolicyResult,
        terms: Terms,
        log_obstacle: str | None,
        breakdown: Breakdown | None,
    ) -> PolicyResult:
        """The result on all the rows, with its history and its segments."""
        segments = []
        if breakdown:
            each = replace(terms, alpha=terms.alpha / breakdown.segment_count)
            segments = [
                judgement_of(tally, each, log_obstacle).segment(*key)
                for key, tally in self.segments.items()
            ]
            segments.sort(key=lambda one: breakdown.rank(one.field, one.value, one.rows))
        earlier = [point for point in self.history if point.rows < self.whole.rows]
        history = [*earlier, Checkpoint(self.whole.rows, result.lift)]
        return replace(result, history=history, segments=segments)


def score(
    blocks: Iterable[Block],
    targets: Sequence[Target],
    candidates: Sequence[Candidate],
    terms: Terms,
    model: ModelledReward | MeanReward,
    schedule: Schedule,
    breakdown: Breakdown | None = None,
    keeps_history: bool = False,
) -> None:
    """Adds the blocks to each target's candidate. A later call with the same objects goes on."""
    for block, ends_period in schedule.cut(blocks):
        predicted = model.predict(block)
        segments = breakdown.split(block) if breakdown else {}
        for target, candidate in zip(targets, candidates, strict=True):
            choice, is_fitted = target.choose_within_caps(block), candidate.whole.settled_rows > 0
            candidate.whole.add(block, choice, predicted, terms, is_fitted)
            for key, rows in segments.items():
                if key not in candidate.segments:
                    candidate.segments[key] = type(candidate.whole)()
                some = predicted if len(predicted) == 1 else predicted[rows]
                candidate.segments[key].add(
                    block.take(rows), choice.take(rows), some, terms, is_fitted
                )
            target.observe(block)
            if ends_period:
                target.refit()
                for tally in (candidate.whole, *candidate.segments.values()):
                    tally.end_period()
                if keeps_history:
                    candidate.checkpoint(terms)
        if ends_period:
            model.refit()
