"""`evaluate`, which checks the options and then evaluates a log, here or on a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, get_args

from propense.domain.errors import LogError, SpecError
from propense.domain.findings import together
from propense.domain.verdict import GuardrailVerdict, Lift, Lost
from propense.evaluation.cluster import judge_on_cluster
from propense.evaluation.pipeline.breakdown import value_in
from propense.evaluation.pipeline.stream import Log, Progress, no_progress, query_for
from propense.evaluation.pipeline.summary import Question, judge, judge_by_replay
from propense.evaluation.results import Evaluation, Method
from propense.evaluation.targets.function import PolicyFunction
from propense.evaluation.targets.specs import CONTESTANTS, HOLDOUT, parse_target
from propense.log.importers.table import Source, prepare
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from propense.log.read.split import StatedSplit
from propense_policies.arrays import Bounds

_SURVEY_SHARE = 0.2
_OF_A_GUARDRAIL = ("verdict", "reason", "per", "gain", "lost", "safe", "margin")


def evaluate(
    log: Any,
    policies: str | PolicyFunction | Sequence[str | PolicyFunction],
    *,
    columns: Mapping[str, str] | None = None,
    context: Sequence[str] = (),
    propensity: StatedSplit | None = None,
    distinct_arms: bool = False,
    experiment: str | None = None,
    since: datetime | str | None = None,
    until: datetime | str | None = None,
    by: str | Sequence[str] | None = None,
    reward_range: Bounds | None = None,
    clip: float | None = None,
    confidence: float = 0.95,
    replay: bool = False,
    seed: int = 0,
    progress: Progress = no_progress,
    metric: str | None = None,
    method: Method | None = None,
    scheduler: str | None = None,
) -> Evaluation:
    """Says whether these policies would beat the one that made the log.

    `log` is a path, a list of paths, or an Arrow or pandas table. A policy is a spec or a function
    of `Visits`. The other arguments are the options of `evaluate-logs`. Raises PropenseError.
    """
    listed = [policies] if isinstance(policies, str) or callable(policies) else policies
    specs = [parse_target(policy) for policy in listed]
    fields = tuple(dict.fromkeys([by] if by and isinstance(by, str) else by or ()))
    question = Question(
        specs, method or "exact", confidence, fields, clip, method_is_open=not method
    )
    _check_options(question, reward_range)
    source = prepare(log)
    query = replace(
        query_for(columns, context, experiment, since, until, propensity, distinct_arms),
        probability_columns=tuple({name: 0 for spec in specs for name in spec.columns}),
        challenged=any(spec.name in CONTESTANTS for spec in specs),
        holdout=specs[0].name == HOLDOUT,
        metric=metric,
    )
    _check_combination(question, query, replay, scheduler)
    for field in fields:
        query = _with_field(source, query, field)

    def run(question: Question, query: Query, bounds: Bounds | None) -> Evaluation:
        def surveying(done: float) -> None:
            progress(_SURVEY_SHARE * done)

        def scoring(done: float) -> None:
            progress(_SURVEY_SHARE + (1 - _SURVEY_SHARE) * done)

        if scheduler:
            return judge_on_cluster(scheduler, source, query, bounds, question, surveying, scoring)
        surveyed = Log.surveyed(source, query, bounds, surveying)
        if replay:
            return judge_by_replay(surveyed, question, seed, scoring)
        return judge(surveyed, question, scoring)

    evaluation = run(question, query, reward_range)
    has_guardrails = evaluation.trial and not (metric or replay or query.by_unit)
    if not (has_guardrails and (challenger := [one for one in specs if one.name == "challenger"])):
        return evaluation
    assert evaluation.trial is not None
    alone = replace(question, specs=challenger[:1], by=())
    of_metrics = {
        name: run(alone, replace(query, metric=name), None) for name in evaluation.trial.guardrails
    }
    return _with_guardrails(evaluation, of_metrics)


def _with_guardrails(evaluation: Evaluation, of_metrics: Mapping[str, Evaluation]) -> Evaluation:
    """The evaluation with its challenger's verdict on each guardrail, as the service gives it."""
    guardrails = {}
    for name, one in of_metrics.items():
        [result] = one.policies
        guardrails[name] = GuardrailVerdict(
            rows=one.rows,
            lift=Lift(value=result.lift.value, low=result.lift.low, high=result.lift.high),
            **{field: getattr(result, field) for field in _OF_A_GUARDRAIL},
        )
    of_guardrails = [one.lost for one in guardrails.values()]
    results = [
        replace(one, guardrails=guardrails, lost=together([one.lost or Lost(), *of_guardrails]))
        if one.policy == "challenger"
        else one
        for one in evaluation.policies
    ]
    return replace(evaluation, policies=results)


def _check_combination(
    question: Question, query: Query, replay: bool, scheduler: str | None
) -> None:
    beside_replay = {
        "--by": question.by,
        "--scheduler": scheduler,
        f"--method {question.method}": question.method != "exact",
        "--policy holdout" if query.holdout else "--column unit": query.by_unit,
    }
    for option, is_given in beside_replay.items():
        if replay and is_given:
            raise LogError(
                f"{option} does not go with --replay, which follows one run through all the rows"
            )
    for spec in question.specs:
        if spec.name == HOLDOUT and len(question.specs) > 1:
            raise SpecError(HOLDOUT, "it is judged on other rows than the rest, so give it alone")
        if spec.learns_contexts and query.by_unit:
            raise SpecError(
                spec.name,
                "it could learn each unit's own outcome and then be scored on that unit; train "
                "a model on other units, and evaluate that with file:PATH",
            )


def _check_options(question: Question, reward_range: Bounds | None) -> None:
    clip, confidence = question.clip, question.confidence
    if not question.specs:
        raise LogError("--policy: name at least one")
    if question.method not in get_args(Method):
        raise LogError(f"--method: expected one of {', '.join(get_args(Method))}")
    if reward_range and not 0 < reward_range[1] - reward_range[0] < 1e30:
        raise LogError("--reward-range: give the lowest possible reward and then the highest")
    if clip is not None and not clip > 0:
        raise LogError("--clip: the largest weight must be above 0")
    if not 0.5 <= confidence < 1:
        raise LogError("--confidence: give a number from 0.5 to below 1, such as 0.95")


def _with_field(source: Source, query: Query, field: str) -> Query:
    """The query, with a field of `--by` added to the context if it is a column of its own."""

    def first_contexts(query: Query) -> Sequence[dict[str, Any]]:
        first = next(read_log(source, replace(query, fields=frozenset({"context"}))))
        return first.context.values if first.context else ()

    contexts = first_contexts(query)
    if any(value_in(one, field) is not None for one in contexts):
        return query
    with_column = replace(query, context_columns=(*query.context_columns, field))
    try:
        first_contexts(with_column)
    except LogError:
        if contexts:  # The contexts of later rows may have the field.
            return query
        raise
    return with_column
