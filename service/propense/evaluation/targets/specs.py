"""Parses the policy specs of `evaluate-logs` into targets."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from propense.domain.errors import SpecError
from propense.domain.specs import parse_policy
from propense.evaluation.holdout.groups import HoldoutTarget
from propense.evaluation.targets import builtin
from propense.evaluation.targets.base import Target
from propense.evaluation.targets.builtin import AgentTarget
from propense.evaluation.targets.contestant import ContestantTarget
from propense.evaluation.targets.function import FunctionTarget, PolicyFunction
from propense_policies import POLICIES
from propense_policies.agent import LearningAgent
from propense_policies.rules.base import ContextualPolicy
from propense_policies.trained.agent import TrainedAgent
from propense_policies.trained.model import ModelFileError, TrainedModel, load_model

CONTESTANTS = ("champion", "challenger")
HOLDOUT = "holdout"
_FORMS = (
    "logged, champion, challenger, holdout, always:ARM, weights:a=0.7,b=0.3, column:NAME, "
    "file:PATH, python:MODULE:FUNCTION"
)


@dataclass(frozen=True)
class TargetSpec:
    """A target yet to be built. It is parsed before the log is read, so errors show at once."""

    name: str
    build: Callable[[float], Target]  # given the floor of the log
    columns: tuple[str, ...] = ()  # of probabilities, which it reads from the log
    learns_contexts: bool = False


def parse_target(spec: str | PolicyFunction) -> TargetSpec:
    if not isinstance(spec, str):
        name = f"python:{getattr(spec, '__name__', 'function')}"
        return TargetSpec(name, lambda floor: FunctionTarget(name, spec))
    kind, _, argument = spec.partition(":")
    target: Target
    if spec == "logged":
        target = builtin.LoggedTarget()
    elif spec == "uniform":
        target = builtin.UniformTarget()
    elif spec == HOLDOUT:
        target = HoldoutTarget()
    elif spec in CONTESTANTS:
        contestant = ContestantTarget(spec)
        return TargetSpec(spec, lambda floor: contestant, contestant.columns)
    elif kind == "always" and argument:
        target = builtin.WeightsTarget(spec, {argument: 1.0})
    elif kind == "weights":
        target = builtin.WeightsTarget.parse(spec)
    elif kind == "column" and argument:
        return TargetSpec(spec, lambda floor: builtin.ColumnTarget(argument), (argument,))
    elif kind == "python":
        target = FunctionTarget.load(spec)
    elif kind == "file" and argument:
        model, random = _read_model(spec), np.random.default_rng([*b"candidate sets"])
        return TargetSpec(
            spec, lambda floor: AgentTarget(spec, TrainedAgent(model, floor, random), floor)
        )
    elif kind in POLICIES:
        policy, own = parse_policy(spec)

        def build(floor: float) -> Target:
            floor = floor if own.floor is None else own.floor
            return AgentTarget(spec, LearningAgent.new(policy, floor, own.half_life_s), floor)

        return TargetSpec(spec, build, learns_contexts=isinstance(policy, ContextualPolicy))
    else:
        raise SpecError(spec, f"expected {_FORMS}, or one of {', '.join(POLICIES)}")
    return TargetSpec(spec, lambda floor: target)


def _read_model(spec: str) -> TrainedModel:
    try:
        return load_model(Path(spec.removeprefix("file:")).read_bytes())
    except OSError as error:
        raise SpecError(spec, f"cannot read it: {error.strerror}") from None
    except ModelFileError as error:
        raise SpecError(spec, f"the model file {error}") from None
