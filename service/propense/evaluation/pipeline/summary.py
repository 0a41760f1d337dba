"""The two halves of an evaluation: summarising a log or a part of one, and concluding from that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

from propense.domain.verdict import default_method
from propense.evaluation.audit import messages as audit
from propense.evaluation.audit.checks import LogChecks
from propense.evaluation.audit.unit_columns import column_that_keeps_its_arm
from propense.evaluation.holdout.tally import HoldoutTally
from propense.evaluation.pipeline.breakdown import Breakdown
from propense.evaluation.pipeline.conclusions import guardrail_of, result_of
from propense.evaluation.pipeline.predicting import MeanReward, ModelledReward
from propense.evaluation.pipeline.schedule import Schedule
from propense.evaluation.pipeline.scoring import Candidate, judgement_of, score
from propense.evaluation.pipeline.stream import Log, Progress, no_progress
from propense.evaluation.replay import replay
from propense.evaluation.results import Evaluation, IntervalKind, Method, PolicyResult, Terms
from propense.evaluation.sums.additive import Summable, by_place, merged
from propense.evaluation.sums.tally import Tally
from propense.evaluation.targets.specs import CONTESTANTS, TargetSpec
from propense.log.read.batch import Hashes
from propense.log.read.hashes import DuplicateCounter
from propense.log.values.times import iso_time


@dataclass(frozen=True)
class Question:
    """The candidates and the options of one evaluation."""

    specs: Sequence[TargetSpec]
    method: Method = "exact"
    confidence: float = 0.95
    by: Sequence[str] = ()
    clip: float | None = None
    method_is_open: bool = False  # If so, a trial and a holdout get the service's own method.

    def for_log(self, log: Log) -> Self:
        method, trial = self.method, log.survey.trial
        if self.method_is_open and log.query.holdout:
            method = "asymptotic"
        elif self.method_is_open and trial and all(one.name in CONTESTANTS for one in self.specs):
            method = cast(Method, trial.method or default_method(log.survey.evaluated.range()))
        return replace(self, method=method)

    def terms(self, log: Log) -> Terms:
        survey, query = log.survey, log.query
        kind: IntervalKind = "anytime-valid" if self.method == "exact" else self.method
        is_assumed = survey.evaluated.known_range() is None or query.by_unit or log.has_stays
        if survey.sorted_by() or (self.method == "exact" and is_assumed):
            kind = "approximate"
        candidate_count = max(1, len([spec for spec in self.specs if spec.name != "logged"]))
        return Terms(
            survey.evaluated.range(),
            (1 - self.confidence) / candidate_count,
            kind,
            self.method,
            clip=self.clip,
            by_unit=query.by_unit,
            metric=query.metric,
            lower_is_better=survey.lower_is_better,
            sticky=log.has_stays,
            knows_holdout_share=log.knows_holdout_share,
            for_any_method=guardrail_of(log) is not None,
        )


@dataclass
class Summary(Summable):
    """All that an evaluation needs of a stretch of log, but for the decisions' ids."""

    checks: LogChecks = field(default_factory=LogChecks)
    candidates: list[Candidate] = merged(by_place, list)

    @classmethod
    def of(
        cls,
        log: Log,
        question: Question,
        breakdown: Breakdown | None,
        on_ids: Callable[[Hashes], None],
        progress: Progress = no_progress,
    ) -> Self:
        specs, terms = question.specs, question.terms(log)
        tally = HoldoutTally if log.query.holdout else Tally
        summary = cls(candidates=[Candidate(tally()) for _ in specs])
        # A trial is scored as the service scores it live, where no model of the context is kept.
        is_plain = terms.by_unit or all(spec.name in CONTESTANTS for spec in specs)
        with log.blocks(progress, on_ids) as blocks:
            score(
                summary.checks.watch(log, blocks),
                [spec.build(log.survey.floor) for spec in specs],
                summary.candidates,
                terms,
                MeanReward() if is_plain else ModelledReward(),
                Schedule(),
                breakdown,
                keeps_history=log.number == 0,
            )
        return summary

    def conclude(
        self, log: Log, question: Question, breakdown: Breakdown | None, duplicate_ids: int | None
    ) -> Evaluation:
        """The evaluation of the whole log, once this summary covers all of it."""
        terms = question.terms(log)

        def results(obstacle: str | None) -> list[PolicyResult]:
            found = []
            for spec, one in zip(question.specs, self.candidates, strict=True):
                result = result_of(spec.name, one.whole, log, terms, obstacle)
                found.append(one.in_detail(result, terms, obstacle, breakdown))
            return found

        tallies = [one.whole for one in self.candidates]
        logged_value = judgement_of(tallies[0], terms).logged_value if log.query.holdout else None
        found = _evaluation(log, question, self.checks, duplicate_ids, results, logged_value)
        return replace(found, warnings=[*found.warnings, *audit.tally_warnings(tallies)])


def judge(log: Log, question: Question, progress: Progress = no_progress) -> Evaluation:
    """Evaluates a whole log in this process."""
    by, question = question.by, question.for_log(log)
    breakdown = Breakdown(Breakdown.count(by, log)) if by else None
    with DuplicateCounter() as duplicates:
        summary = Summary.of(log, question, breakdown, duplicates.add, progress)
        return summary.conclude(log, question, breakdown, _repeats(duplicates))


def judge_by_replay(log: Log, question: Question, seed: int, progress: Progress) -> Evaluation:
    """Evaluates a whole log by replaying each candidate through it."""
    checks, targets = LogChecks(), [spec.build(log.survey.floor) for spec in question.specs]
    with DuplicateCounter() as duplicates, log.blocks(progress, duplicates.add) as blocks:
        runs = replay(log, checks.watch(log, blocks), targets, question.terms(log), seed)
        duplicate_ids = _repeats(duplicates)

    def results(obstacle: str | None) -> list[PolicyResult]:
        pairs = zip(question.specs, runs, strict=True)
        return [run.result(spec.name, obstacle) for spec, run in pairs]

    return _evaluation(log, question, checks, duplicate_ids, results)


def _repeats(duplicates: DuplicateCounter) -> int | None:
    return duplicates.count() if duplicates.has_ids else None


def _evaluation(
    log: Log,
    question: Question,
    checks: LogChecks,
    duplicate_ids: int | None,
    results_given: Callable[[str | None], list[PolicyResult]],
    logged_value: float | None = None,
) -> Evaluation:
    terms, findings = question.terms(log), checks.audit(log, duplicate_ids)
    unit_column = column_that_keeps_its_arm(log)
    obstacle = audit.obstacle_in(findings, checks.decisions)
    results = results_given(obstacle)
    warnings = audit.log_warnings(log, checks, findings, terms, unit_column)
    for result in results if obstacle is None else ():
        warnings += audit.candidate_warnings(result, log.rows, terms.by_unit)
    return Evaluation(
        rows=log.rows,
        experiment=log.experiment,
        first_time=iso_time(checks.first_time_us),
        last_time=iso_time(log.survey.times.high),
        logged_value=checks.logged_value if logged_value is None else logged_value,
        reward_range=terms.reward_range,
        confidence=question.confidence,
        by=",".join(question.by) or None,
        warnings=warnings,
        audit=findings,
        policies=results,
        trial=log.survey.trial,
        decisions=checks.decisions,
        left_out=dict(log.left_out),
        notes=audit.log_notes(log, checks.decisions, terms),
        method=question.method,
        metric=terms.metric,
        lower_is_better=terms.lower_is_better,
    )
