"""Targets that learn nothing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from propense.domain.errors import SpecError
from propense.evaluation.block import Block
from propense.evaluation.targets.base import Target, TargetChoice
from propense_policies.arrays import NO_ARM, normalised


class LoggedTarget(Target):
    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice(block.propensity, block.logged)


class UniformTarget(Target):
    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice.of(block, normalised((block.arms != NO_ARM).astype(np.float64)))


@dataclass(frozen=True)
class ColumnTarget(Target):
    name: str

    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice(block.probability_columns[self.name])


@dataclass(frozen=True)
class ContestantTarget(Target):
    """The champion or the challenger, with its probabilities as each row was served."""

    role: str

    @property
    def columns(self) -> tuple[str, str]:
        return f"{self.role}_propensity", "challenger_share"

    def choose(self, block: Block) -> TargetChoice:
        chosen, share = (block.probability_columns[name] for name in self.columns)
        least_share = float((share if self.role == "challenger" else 1 - share).min())
        return TargetChoice(chosen, max_weight=1 / least_share if least_share > 1e-9 else None)


@dataclass(frozen=True)
class WeightsTarget(Target):
    weights: Mapping[str, float]

    def choose(self, block: Block) -> TargetChoice:
        weighted = [block.codes.code(block.codes.find(arm)) for arm in self.weights]
        by_code = np.zeros(len(block.codes.items) + 1)  # the extra place is NO_ARM's
        np.add.at(by_code, weighted, list(self.weights.values()))
        return TargetChoice.of(block, by_code[block.arms])

    @classmethod
    def parse(cls, spec: str) -> "WeightsTarget":
        weights: dict[str, float] = {}
        for pair in spec.partition(":")[2].split(","):
            arm, _, number = (part.strip() for part in pair.rpartition("="))
            try:
                weight = float(number)
            except ValueError:
                weight = math.nan
            if not arm or arm in weights or not 0 <= weight <= 1:
                raise SpecError(spec, f"at {pair!r}, expected ARM=P, each arm once, P from 0 to 1")
            weights[arm] = weight
        total = sum(weights.values())
        # Wide enough for 0.33 three times.
        if abs(total - 1) > 0.0101:
            raise SpecError(spec, f"the weights sum to {total:g}, and must sum to 1")
        return cls({arm: weight / total for arm, weight in weights.items()})
