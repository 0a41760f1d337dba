"""What a search found, in terms of the user's own fields and arms."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from propense_policies.arrays import Floats
from propense_policies.features.factors import Factor, Lately, Parabola, Rank, Steps
from propense_policies.features.rows import ARM_ID, Rows
from propense_policies.reward_models.base import RewardModel
from propense_policies.reward_models.blocks.candidates import Candidates
from propense_policies.reward_models.blocks.regression import Regression
from propense_policies.reward_models.blocks.search import Search
from propense_policies.reward_models.blocks.specs import BlockSpec
from propense_policies.reward_models.data import FittingData
from propense_policies.reward_models.report import ModelReport, SegmentReport
from propense_policies.visits import Item, VisitBatch

_VISITS = 1000
_ARMS, _PLAYS = 50, 300  # at most so many arms, from so many of the latest decisions
_FACTORS = 3
_MOST_SEGMENTS, _MOST_STEPS = 250, 12
_MAX_LISTED = 1024


def findings_of(
    regression: Regression, search: Search, candidates: Candidates, model: RewardModel
) -> ModelReport:
    """What each field does, going by a search, and the best arms."""

    def strength(spec: BlockSpec) -> float:
        weights = regression.blocks[spec].weights.ravel()
        return float(regression.design_of(spec).times(weights).std())

    specs = sorted(search.sure, key=strength, reverse=True)
    telling = [spec for spec in specs if spec.affects_choice]
    choosing = _names((spec.context.fields, spec.arm.fields) for spec in telling)
    used = _names((spec.context.fields, spec.arm.fields) for spec in specs)
    context, arm = candidates.context, candidates.arm
    left_out = _names([(sorted(context.left_out), sorted(arm.left_out))])
    explained = {*used, *left_out}
    others = [name for name in _names([(context.fields, arm.fields)]) if name not in explained]
    ruled_out = {s.context.fields[0] for s in search.ruled_out if len(s.context.fields) == 1}
    return ModelReport(
        left_out=sorted(left_out[:_MAX_LISTED]),
        fields_that_matter=choosing,
        fields_that_affect_all_arms=[name for name in used if name not in choosing],
        fields_that_do_not_matter=[name for name in others if name in ruled_out],
        fields_undecided=[name for name in others if name not in ruled_out],
        best_arms=list(_best_arms(regression.data, model, telling)),
        examples=len(regression.logits),
    )


def _names(sides: Iterable[tuple[Iterable[str], Iterable[str]]]) -> list[str]:
    names: list[str] = []
    for of_context, of_arm in sides:
        names += [*of_context, *(f"arm.{name}" for name in of_arm if name != ARM_ID)]
    return list(dict.fromkeys(names))


def _best_arms(
    data: FittingData, model: RewardModel, specs: list[BlockSpec]
) -> Iterator[SegmentReport]:
    """The best arm for everyone, and then for each segment, among the latest visitors and arms."""
    latest = dict(zip(data.arms.ids[-_VISITS:], data.arms[-_VISITS:], strict=True))
    items = [Item(arm, latest[arm]) for arm in dict.fromkeys(data.arms.ids[: -_PLAYS - 1 : -1])]
    contexts = Rows.of(data.contexts[-_VISITS:])
    low, high = data.reward_range
    predicted = low + (high - low) * model.means(VisitBatch.among(items[:_ARMS], contexts))

    def best(when: dict[str, Any], members: Floats) -> SegmentReport:
        means = members @ predicted / members.sum()
        first, second = np.argsort(-means)[[0, min(1, len(means) - 1)]].tolist()
        return SegmentReport(
            when=when,
            share=members.mean(),
            arm=items[first].id,
            reward=means[first],
            runner_up=items[second].id if second != first else None,
            runner_up_reward=means[second],
        )

    yield best({}, np.ones(len(contexts)))
    factors: dict[tuple[str, ...], Factor] = {}
    for spec in specs:
        if (factor := _in_segments(spec.context)).describe(0):
            factors.setdefault(factor.fields, factor)
    for factor in list(factors.values())[:_FACTORS]:
        members = factor.encode(contexts).dense(factor.width)
        sizes = members.sum(axis=0)
        for column in sorted(np.argsort(-sizes)[:_MOST_SEGMENTS].tolist()):
            if sizes[column]:
                yield best(factor.describe(column) or {}, members[:, column])


def _in_segments(factor: Factor) -> Factor:
    """The factor or, for a line, a curve or fine steps, the quarters of its number."""
    factor = factor.source if isinstance(factor, Lately) else factor
    if isinstance(factor, Parabola) or (isinstance(factor, Steps) and factor.count > _MOST_STEPS):
        factor = factor.source
    return Steps(factor, 4) if isinstance(factor, Rank) else factor
