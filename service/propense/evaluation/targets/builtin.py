"""The targets that Propense has built in: fixed ones, and the service's own policies."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from propense.domain.errors import SpecError
from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.feedback import join_feedback
from propense.evaluation.targets.base import Target, TargetChoice
from propense.evaluation.targets.slots import probabilities_in_slots
from propense_policies.agent import Agent, LearningAgent
from propense_policies.arrays import NO_ARM, Floats, normalised
from propense_policies.caps import Capped, Pace
from propense_policies.catalogue.signals import has_signals
from propense_policies.rules.fixed import Fixed
from propense_policies.rules.popular import Popular
from propense_policies.rules.scores import Scores
from propense_policies.state.offered import Offered
from propense_policies.state.summed import Summed
from propense_policies.visits import Feedback

_ROWS_AT_ONE_PRICE = 200
_ROUNDING = 0.0101  # of weights in all: wide enough for 0.33 three times


class LoggedTarget(Target):
    """The policy that made the log."""

    was_served = True

    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice(block.propensity, block.logged)


class UniformTarget(Target):
    """Each eligible arm equally often."""

    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice.of(block, normalised((block.arms != NO_ARM).astype(np.float64)))


@dataclass(frozen=True)
class ColumnTarget(Target):
    """A policy whose probability of each logged arm is a column of the log."""

    name: str

    def choose(self, block: Block) -> TargetChoice:
        return TargetChoice(block.probability_columns[self.name])


@dataclass(frozen=True)
class WeightsTarget(Target):
    """A fixed probability for each named arm."""

    spec: str
    weights: Mapping[str, float]

    def choose(self, block: Block) -> TargetChoice:
        weighted = [block.codes.code(block.codes.find(arm)) for arm in self.weights]
        by_code = np.zeros(len(block.codes.items) + 1)  # the extra place is NO_ARM's
        np.add.at(by_code, weighted, list(self.weights.values()))
        distribution = by_code[block.arms]
        is_pinned, most = block.is_pinned, max(self.weights.values())
        if block.decision is not None:
            slots = np.bincount(block.decision - block.decision[0], ~is_pinned).max()
            if slots * most > 1 + _ROUNDING:
                raise SpecError(
                    self.spec,
                    f"it would put one arm in several of a page's {slots:g} slots; use "
                    "fixed:arm=ARM,floor=0 to put that arm first",
                )
        if is_pinned.any():  # The app's pins bind every policy.
            distribution = np.where(is_pinned[:, None], block.arms != NO_ARM, distribution)
        return TargetChoice.of(block, distribution)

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
        if abs(total - 1) > _ROUNDING:
            raise SpecError(spec, f"the weights sum to {total:g}, and must sum to 1")
        return cls(spec, {arm: weight / total for arm, weight in weights.items()})


class AgentTarget(Target):
    """An agent that learns from the log's rows, at each refit from those that it has observed."""

    def __init__(self, spec: str, agent: Agent, floor: float) -> None:
        self._spec, self._floor = spec, floor
        self._random = np.random.default_rng([*b"rankings"])
        self._agent = agent
        self._observed: list[Feedback] = []
        self._paces: dict[str, Pace] = {}
        self._policy = agent.policy if isinstance(agent, LearningAgent) else None
        self.learns = isinstance(agent, LearningAgent) and not isinstance(agent.state, Offered)
        is_linear = isinstance(agent, LearningAgent) and isinstance(agent.state, Summed)
        self._join = join_feedback if is_linear else Feedback.join
        self._needs_times = isinstance(agent, LearningAgent) and bool(agent.state.forgetting)

    def choose(self, block: Block) -> TargetChoice:
        if isinstance(self._policy, Scores):
            scores = Offered().estimates(block.visits).scores(field := self._policy.field)
            if (np.isnan(scores) & (block.visits.candidates != NO_ARM)).any():
                raise SpecError(self._spec, f"it needs a `{field}` among the features of every arm")
        elif isinstance(self._policy, Popular) and not has_signals(block.visits.items):
            raise SpecError(self._spec, "it needs the log of an experiment on a catalogue")
        elif isinstance(self._policy, Fixed):
            known = {item.id for item in block.codes.items}
            if unknown := self._policy.named_arms.keys() - known:
                raise SpecError(self._spec, f"the log has no arm {min(unknown)!r}")
        if block.has_pages:
            filled = probabilities_in_slots(self._agent, self._floor, block, self._random)
            return TargetChoice.of(block, filled)
        if block.caps is not None and len(block.caps.values) == 1:
            return TargetChoice.of(block, self._paced(block, block.caps.values[0]))
        return TargetChoice.of(block, self._agent.probabilities(block.visits))

    def _paced(self, block: Block, shares: Mapping[str, float]) -> Floats:
        """As the service would play it, with a price on each capped arm."""
        if shares != {arm: pace.share for arm, pace in self._paces.items()}:
            self._paces = {arm: Pace(share) for arm, share in shares.items()}
        agent, parts = Capped(self._agent, self._floor, self._paces), []
        for start in range(0, len(block), _ROWS_AT_ONE_PRICE):
            some = block.take(slice(start, start + _ROWS_AT_ONE_PRICE))
            parts.append(agent.probabilities(some.visits))
            for arm, pace in self._paces.items():
                chances = (parts[-1] * (some.arms == block.codes.code(arm))).sum(axis=1)
                pace.note_draw(float(chances.mean()), len(some))
        return np.vstack(parts)

    def observe(self, block: Block) -> None:
        if self._needs_times and block.timestamp is None:
            raise SpecError(self._spec, "a half-life needs a log with timestamps")
        if self.learns:
            self._observed.append(block.feedback)

    def refit(self) -> None:
        if self._observed:
            feedback, self._observed = self._join(self._observed), []
            times_s = feedback.decided_at_s
            self._agent.learn(feedback, 0.0 if times_s is None else float(times_s.max()))
