"""A candidate's result on a whole log, with what was lost allowed for."""

from dataclasses import replace
from typing import cast

from propense.domain.decision import Contestant
from propense.domain.experiment import Metric
from propense.domain.findings import ClippedRows, Judged, Measure
from propense.domain.losses import why_withheld
from propense.domain.verdict import GuardrailVerdict, Lift, Lost, LostCounts
from propense.evaluation.holdout.judgement import HoldoutJudgement
from propense.evaluation.holdout.tally import HoldoutTally
from propense.evaluation.intervals.judgement import Judgement, finding_of
from propense.evaluation.pipeline.stream import Log
from propense.evaluation.results import PolicyResult, Terms
from propense.evaluation.sums.tally import Tally
from propense.evaluation.targets.specs import CONTESTANTS

_NEVER_RAN = " It never ran, so it is judged slot by slot, as if no slot affected another."
_NO_SIDES = (
    " Some pages lack `drawn_by`, so they are judged slot by slot, as if no slot affected another."
)


def result_of(
    policy: str, tally: Tally | HoldoutTally, log: Log, terms: Terms, obstacle: str | None
) -> PolicyResult:
    if isinstance(tally, HoldoutTally):
        return HoldoutJudgement(
            tally, terms, obstacle, log.losses(), log.survey.times.in_seconds()
        ).result(policy)
    result, has_pages = (
        Judgement(tally, terms, obstacle).result(policy),
        tally.rows > tally.decisions,
    )
    if policy in CONTESTANTS and not terms.by_unit:
        result = _of_contestant(result, tally, log, terms, obstacle)
        return replace(result, reason=result.reason + _NO_SIDES * bool(tally.interplay.unweighed))
    result = _allowing_for_clipping(result, tally, terms)
    return replace(result, reason=result.reason + _NEVER_RAN * (has_pages and policy != "logged"))


def guardrail_of(log: Log) -> Metric | None:
    """The definition of the metric that is evaluated, if it is a guardrail of the log's trial."""
    trial = log.survey.trial
    definition = trial and trial.guardrails.get(log.query.metric or "")
    return Metric.model_validate(definition) if definition else None


def _of_contestant(
    result: PolicyResult, tally: Tally, log: Log, terms: Terms, obstacle: str | None
) -> PolicyResult:
    guardrail, role = guardrail_of(log), cast(Contestant, result.policy)
    finding = finding_of(tally, terms, guardrail is not None, obstacle)
    finding.span_s = log.survey.times.in_seconds()
    better = "lower" if terms.lower_is_better else "higher"
    metric = (guardrail or Metric()).model_copy(
        update={"range": terms.reward_range, "better": better}
    )
    own = round(finding.share * tally.clipping.weight)
    counts = [LostCounts(clipped=count) for count in (max(tally.clipping.rows - own, 0), own)]
    champion, challenger = counts if role == "challenger" else reversed(counts)
    effect = tally.clipping.put_back(tally.decisions)
    clipped = ClippedRows(Lost(champion=champion, challenger=challenger), effect)
    judged = Judged(finding, Measure(terms.metric or "", metric), log.losses(), role, clipped)
    verdict = judged.as_guardrail() if guardrail else judged.verdict()
    if isinstance(verdict, GuardrailVerdict):
        result = replace(result, safe=verdict.safe, margin=verdict.margin)
    return replace(
        result,
        verdict=verdict.verdict,
        reason=verdict.reason,
        lift=replace(result.lift, **dict(verdict.lift)),
        more_rows_needed=finding.more_rows_needed if verdict.verdict == "undecided" else None,
        gain=verdict.gain,
        lost=verdict.lost,
    )


def _allowing_for_clipping(result: PolicyResult, tally: Tally, terms: Terms) -> PolicyResult:
    lift = Lift(value=result.lift.value, low=result.lift.low, high=result.lift.high)
    effect, (low, high) = tally.clipping.put_back(tally.decisions), terms.reward_range
    if not effect.changes(result.verdict, lift, high - low, terms.lower_is_better):
        return result
    reason = why_withheld({"the log": LostCounts(clipped=tally.clipping.rows)}, effect.moved(lift))
    return replace(result, verdict="not_estimable", reason=reason, more_rows_needed=None)
