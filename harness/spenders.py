"""Simulated units whose past and future spending have a correlation of 0.7, and their verdicts."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from propense.evaluation.holdout.judgement import HoldoutJudgement
from propense.evaluation.holdout.tally import HoldoutTally
from propense.evaluation.intervals.judgement import Judgement
from propense.evaluation.pipeline.block import ArmCodes, Block
from propense.evaluation.pipeline.predicting import MeanReward
from propense.evaluation.pipeline.schedule import Schedule
from propense.evaluation.pipeline.scoring import Candidate, score
from propense.evaluation.results import Terms
from propense.evaluation.sums.tally import Tally
from propense.evaluation.targets.specs import parse_target
from propense_policies.visits import VisitBatch

KINDS = "decisions", "stays", "holdout"
_RANGE, _MEAN, _SHAPE, _CORRELATION = (0.0, 1000.0), 40.0, 2.0, 0.7


class Spenders:
    """Half of them get the side that earns `lift` more. Spending has a gamma distribution."""

    def __init__(self, kind: str, units: int, lift: float, seed: int, uses_prior: bool) -> None:
        random, self._kind = np.random.default_rng(seed), kind
        shapes = _SHAPE * np.array([[_CORRELATION], [1 - _CORRELATION], [1 - _CORRELATION]])
        habit, *by_chance = random.gamma(shapes, _MEAN / _SHAPE, (3, units))
        side = random.integers(2, size=units)
        spent = (habit + by_chance[0]) * (1 + lift * side)
        prior = (habit + by_chance[1]) if uses_prior else None
        codes, halves = ArmCodes("ab"), np.full(units, 0.5)
        self.truth = _MEAN * lift * (1 if kind == "holdout" else 0.5)
        self._rows = Block(
            codes,
            np.arange(2)[None],
            side,
            None,
            VisitBatch([{}], np.zeros(units, np.int64), codes.items, np.arange(2)[None]),
            halves,
            spent,
            spent / _RANGE[1],
            None,
            None,
            {"challenger_propensity": 1.0 * side, "challenger_share": halves},
            unit=random.integers(1, 2**63, units).astype(np.uint64),
            prior=prior,
            entry_prior=prior,
        )

    def gains(self, looks: np.ndarray) -> Iterator[tuple[float, float]]:
        """The interval of the lift after each of these numbers of units."""
        is_holdout = self._kind == "holdout"
        terms = Terms(_RANGE, 0.05, "asymptotic", "asymptotic", sticky=self._kind == "stays")
        targets = [parse_target("holdout" if is_holdout else "challenger").build(0.0)]
        candidate = Candidate(HoldoutTally() if is_holdout else Tally())
        model, schedule = MeanReward(), Schedule()
        for start, stop in pairwise([0, *looks]):
            score(
                [self._rows.take(slice(start, stop))], targets, [candidate], terms, model, schedule
            )
            lift = (HoldoutJudgement if is_holdout else Judgement)(candidate.whole, terms).lift
            yield lift.low, lift.high
