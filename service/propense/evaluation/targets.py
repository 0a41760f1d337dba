"""The policies to evaluate, and the specs that name them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from propense.errors import LogError
from propense.evaluation.block import NO_ARM, ArmCodes, Block
from propense_policies.base import Floats, normalised

_SPECS = "logged, uniform, always:ARM, weights:a=0.7,b=0.3 or column:NAME"


@dataclass(frozen=True)
class Choice:
    """What a target would do on a block."""

    chosen: Floats  # its probability of each row's logged arm
    # Shaped like Block.arms, if known. A row falls short of 1 by its mass on ineligible arms.
    distribution: Floats | None = None

    @classmethod
    def of(cls, block: Block, distribution: Floats) -> "Choice":
        return cls(block.at_logged_arm(distribution), distribution)


class Target(Protocol):
    def choose(self, block: Block, codes: ArmCodes) -> Choice: ...


class Logged:
    def choose(self, block: Block, codes: ArmCodes) -> Choice:
        return Choice(block.propensity, block.logged)


class Uniform:
    def choose(self, block: Block, codes: ArmCodes) -> Choice:
        return Choice.of(block, normalised((block.arms != NO_ARM).astype(np.float64)))


@dataclass(frozen=True)
class Weights:
    weights: Mapping[str, float]

    def choose(self, block: Block, codes: ArmCodes) -> Choice:
        weighted = [codes.code(arm) for arm in self.weights]
        by_code = np.zeros(len(codes.ids) + 1)  # the extra place is NO_ARM's
        by_code[weighted] = list(self.weights.values())
        return Choice.of(block, by_code[block.arms])


@dataclass(frozen=True)
class Column:
    name: str

    def choose(self, block: Block, codes: ArmCodes) -> Choice:
        return Choice(block.probability_columns[self.name])


def parse_target(spec: str) -> Target:
    kind, _, argument = spec.partition(":")
    if spec == "logged":
        return Logged()
    if spec == "uniform":
        return Uniform()
    if kind == "always" and argument:
        return Weights({argument: 1.0})
    if kind == "weights" and argument:
        return Weights(_parse_weights(spec, argument))
    if kind == "column" and argument:
        return Column(argument)
    raise LogError(f"--policy {spec}: expected {_SPECS}")


def _parse_weights(spec: str, text: str) -> dict[str, float]:
    weights: dict[str, float] = {}
    for pair in text.split(","):
        arm, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not arm or arm in weights or not 0 <= weight <= 1:
            raise LogError(
                f"--policy {spec}: at {pair!r}, expected ARM=P with each arm once and P from 0 to 1"
            )
        weights[arm] = weight
    total = sum(weights.values())
    # Wide enough for 0.33 three times.
    if abs(total - 1) > 0.0101:
        raise LogError(f"--policy {spec}: the weights sum to {total:g}, and must sum to 1")
    return {arm: weight / total for arm, weight in weights.items()}
