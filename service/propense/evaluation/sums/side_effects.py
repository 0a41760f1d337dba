"""Sums that a tally keeps beside its estimates: what was clipped, and whether slots interact."""

import math
from dataclasses import dataclass

import numpy as np

from propense.domain.losses import PutBack
from propense.evaluation.intervals.normal import critical_value
from propense.evaluation.pipeline.block import Block
from propense.evaluation.sums.additive import Summable
from propense.evaluation.targets.base import TargetChoice
from propense_policies.arrays import Floats

_FALSE_ALARM = 0.001
_LEAST_PAGES = 200
_LARGEST = 1e15


@dataclass
class Clipping(Summable):
    """What clipping took off the rewards, and what that would add to a candidate's lift."""

    rows: int = 0
    total: float = 0.0
    weight: float = 0.0  # Σ w, over those rows
    shift: float = 0.0
    squares: float = 0.0

    def add(self, block: Block, weights: Floats) -> None:
        if block.excess is not None:
            excess = block.excess.clip(-_LARGEST, _LARGEST)
            scores = block.by_decision((weights - 1) * excess)
            self.rows += int(np.count_nonzero(excess))
            self.total += float(np.abs(excess).sum())
            self.weight += float(weights[excess != 0].sum())
            self.shift += float(scores.sum())
            self.squares += float(scores @ scores)

    def put_back(self, decisions: int) -> PutBack:
        return PutBack(self.shift / decisions, self.squares / decisions**2)


@dataclass
class Interplay(Summable):
    """The difference between weighing a trial's pages whole and slot by slot.

    Its mean is 0 if each slot's reward depends on its own arm alone.
    """

    pages: int = 0
    total: float = 0.0
    squares: float = 0.0
    unweighed: int = 0  # the rows of blocks whose pages could not all be weighed whole

    def add(self, block: Block, choice: TargetChoice, level: Floats) -> None:
        if choice.by_slot is not None:
            gaps = (choice.chosen - choice.by_slot) / block.propensity
            scores = block.by_decision(gaps * (block.reward - level))
            self.pages += int(np.count_nonzero(scores))
            self.total += float(scores.sum())
            self.squares += float(scores @ scores)
            self.unweighed += 0 if choice.weighs_pages else len(block)

    @property
    def is_proved(self) -> bool:
        if self.pages < _LEAST_PAGES:
            return False
        reach = critical_value("asymptotic", _FALSE_ALARM, self.pages)
        return abs(self.total) > reach * math.sqrt(self.squares)
