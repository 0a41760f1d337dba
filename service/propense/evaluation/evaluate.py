"""Streams a log past the targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from propense.evaluation.block import ArmCodes, Block, to_blocks
from propense.evaluation.results import Diagnostics, Estimate, Evaluation, PolicyResult
from propense.evaluation.survey import survey_log
from propense.evaluation.targets import Choice, Column, parse_target
from propense.log.reading import Query, read_log


@dataclass
class _Sums:
    rows: int = 0
    weight: float = 0.0
    squared_weight: float = 0.0
    max_weight: float = 0.0
    weighted_reward: float = 0.0
    unsupported: float | None = 0.0

    def add(self, block: Block, choice: Choice) -> None:
        weights = choice.chosen / block.propensity
        self.rows += len(block)
        self.weight += float(weights.sum())
        self.squared_weight += float(weights @ weights)
        self.max_weight = max(self.max_weight, float(weights.max()))
        self.weighted_reward += float(weights @ block.reward)
        if choice.distribution is None or self.unsupported is None:
            self.unsupported = None
            return
        playable = choice.distribution
        if block.logged is not None:
            playable = playable * (block.logged > 0)
        self.unsupported += len(block) * float(np.round(1 - playable.sum(axis=1), 12).mean())

    def result(self, spec: str) -> PolicyResult:
        snips = self.weighted_reward / self.weight if self.weight else None
        return PolicyResult(
            spec,
            {"ips": Estimate(self.weighted_reward / self.rows), "snips": Estimate(snips)},
            Diagnostics(
                ess=self.weight**2 / self.squared_weight if self.squared_weight else 0.0,
                mean_weight=self.weight / self.rows,
                max_weight=self.max_weight,
                unsupported_mass=None if self.unsupported is None else self.unsupported / self.rows,
            ),
        )


def evaluate(
    paths: Sequence[Path], specs: Sequence[str], query: Query, progress: Callable[[float], None]
) -> Evaluation:
    targets = [parse_target(spec) for spec in specs]
    survey = survey_log(read_log(paths, query, lambda done: progress(done / 3)))
    query = replace(
        query,
        fields=frozenset({"probabilities"}),
        probability_columns=tuple(target.name for target in targets if isinstance(target, Column)),
    )
    codes = ArmCodes(sorted(survey.played))
    sums = [_Sums() for _ in targets]
    reward_sum, arms_inferred = 0.0, False
    unread = survey.rows_by_source.copy()
    for batch in read_log(paths, query, lambda done: progress((1 + 2 * done) / 3)):
        # The archiver may have added rows since the survey.
        if len(batch) > unread[batch.source]:
            batch = batch.take(np.arange(unread[batch.source]))
        unread[batch.source] -= len(batch)
        arms_inferred |= batch.arms is None
        for block in to_blocks(batch, codes, len(survey.played)) if len(batch) else ():
            reward_sum += float(block.reward.sum())
            for target, total in zip(targets, sums, strict=True):
                total.add(block, target.choose(block, codes))

    results = [total.result(spec) for spec, total in zip(specs, sums, strict=True)]
    warnings = [
        f"{result.policy} puts {mass:.1%} of its probability on arms that the log could not play"
        for result in results
        if (mass := result.diagnostics.unsupported_mass)
    ]
    if arms_inferred:
        warnings.append(
            f"The log does not list eligible arms, so the {len(survey.played)} that occur in it "
            "are taken to be eligible in every row."
        )
    return Evaluation(survey.rows, survey.experiment, reward_sum / survey.rows, warnings, results)
