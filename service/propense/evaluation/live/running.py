"""The evaluations of a trial and of a holdout, stored between one stretch of log and the next.

Redis keeps their fields, and those within them, by name: they are part of the state's format.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pyarrow as pa

from propense.domain.findings import Finding, Measure
from propense.domain.losses import LostValues
from propense.domain.verdict import HoldoutVerdict, LiveMethod
from propense.evaluation.holdout.judgement import HoldoutJudgement
from propense.evaluation.holdout.tally import Era, HoldoutTally
from propense.evaluation.intervals.judgement import finding_of
from propense.evaluation.live.learning_curve import LearningCurve
from propense.evaluation.pipeline.predicting import MeanReward
from propense.evaluation.pipeline.schedule import Schedule
from propense.evaluation.pipeline.scoring import Candidate, score
from propense.evaluation.pipeline.stream import Log
from propense.evaluation.pipeline.summary import Question
from propense.evaluation.pipeline.survey import Span
from propense.evaluation.results import Terms
from propense.evaluation.sums.tally import Tally
from propense.evaluation.targets.specs import parse_target
from propense.log.read.query import Query
from propense.log.read.reading import NoDecisionsError
from propense_policies.arrays import Bounds

_CHALLENGER = parse_target("challenger")
# Their scores need none of these, and they are the slowest to read.
_UNREAD = dict.fromkeys(("arms", "probabilities", "context", "arm_features"), "")
_QUERY = Query(_UNREAD, distinct_arms=True)
_ALPHA = 1 - Question.confidence


@dataclass
class RunningTrial:
    """What `evaluate-logs --policy challenger` holds of one outcome after the same rows."""

    tally: Tally = field(default_factory=Tally)
    model: MeanReward = field(default_factory=MeanReward)
    schedule: Schedule = field(default_factory=Schedule)
    times: Span = field(default_factory=Span)
    curve: LearningCurve = field(default_factory=LearningCurve)
    # It has counted the draws of this version and later ones, if they closed after this time.
    first_version: int = 2**32
    after_us: int = 0

    def add(self, rows: pa.Table, outcome: Measure) -> None:
        """Goes on with the draws among these rows of one trial, in the log's format.

        A stay's repeats may close in any later stretch, so the caller adds those to `tally.stays`.
        """
        query = replace(_QUERY, probability_columns=_CHALLENGER.columns, challenged=True)
        query = replace(query, metric=outcome.name or None, joins_repeats=False)
        with suppress(NoDecisionsError):
            log = Log.surveyed(rows, query, outcome.terms.range)
            terms = replace(Question([_CHALLENGER]).terms(log), for_any_method=True)
            targets, candidates = [_CHALLENGER.build(0.0)], [Candidate(self.tally)]
            with log.blocks() as blocks:
                score(blocks, targets, candidates, terms, self.model, self.schedule)
            self.times += log.survey.times

    def finding(self, method: LiveMethod, outcome: Measure, projects: bool = True) -> Finding:
        terms = Terms(outcome.terms.range, _ALPHA, "anytime-valid", method)
        lower_is_better = outcome.terms.better == "lower"
        terms = replace(terms, metric=outcome.name or None, lower_is_better=lower_is_better)
        found = finding_of(self.tally, terms, outcome.terms.guardrail, projects=projects)
        found.span_s, found.first_version = self.times.in_seconds(), self.first_version
        found.has_stalled = self.curve.has_stalled(self.tally)
        return found


@dataclass
class RunningHoldout:
    """What `evaluate-logs --policy holdout` holds after the same rows of one era."""

    rows: int = 0
    era: Era = field(default_factory=Era)
    times: Span = field(default_factory=Span)

    def add(self, rows: pa.Table, bounds: Bounds) -> None:
        with suppress(NoDecisionsError):
            log = Log.surveyed(rows, replace(_QUERY, holdout=True), bounds)
            with log.blocks() as blocks:
                for block in blocks:
                    self.era.add(block)
            self.rows += log.rows
            self.times += log.survey.times

    def verdict(
        self, share: float, bounds: Bounds, since_version: int, losses: Iterable[LostValues]
    ) -> HoldoutVerdict:
        terms = Terms(bounds, _ALPHA, "asymptotic", "asymptotic")
        tally, span_s = HoldoutTally(self.rows, {share: self.era}), self.times.in_seconds()
        return HoldoutJudgement(tally, terms, None, losses, span_s).live_verdict(since_version)
