"""A policy to simulate, with the settings that an experiment would give it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from propense.domain.errors import SpecError
from propense.domain.specs import parse_policy
from propense.log.read.header import listing
from propense_policies import POLICIES, ArmStats, CountingPolicy
from propense_policies.arrays import Floats
from propense_policies.rules.base import LearningPolicy
from propense_policies.rules.fixed import Fixed
from propense_policies.rules.scores import Scores


class Always(CountingPolicy):
    """The policy of `always:ARM`, which plays the arm at one position."""

    type: str = "always"
    position: int

    def probabilities(self, stats: ArmStats) -> Floats:
        probabilities = np.zeros_like(stats.pulls)
        probabilities[..., self.position] = 1.0
        return probabilities


@dataclass(frozen=True)
class Contender:
    """A policy with its floor and half-life, and the spec that named it."""

    spec: str
    policy: LearningPolicy
    floor: float
    half_life: float | None = None  # in plays

    @property
    def plays_alone(self) -> bool:
        """Whether each run needs an agent of its own. A counting policy's runs share one."""
        return not isinstance(self.policy, CountingPolicy)


def parse_contender(spec: str, arms: Sequence[str], floor: float) -> Contender:
    """The contender that a spec names. A floor in the spec outranks `floor`."""
    kind, _, arm = spec.partition(":")
    if kind == "always":
        if arm not in arms:
            raise SpecError(spec, f"expected always:ARM with one of the arms {listing(arms)}")
        return Contender(spec, Always(position=arms.index(arm)), floor)
    if kind not in POLICIES:
        raise SpecError(spec, f"expected one of {', '.join(POLICIES)}, or always:ARM")
    policy, settings = parse_policy(spec)
    if isinstance(policy, Scores):
        raise SpecError(spec, "a simulation has no scores to give it; use evaluate-logs on its log")
    if isinstance(policy, Fixed) and not policy.named_arms.keys() <= set(arms):
        raise SpecError(spec, f"expected only the arms {listing(arms)}")
    own_floor = floor if settings.floor is None else settings.floor
    return Contender(spec, policy, own_floor, settings.half_life_s)
