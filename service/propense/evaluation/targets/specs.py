"""From what the user wrote to a target."""

from collections.abc import Callable
from dataclasses import dataclass

from propense.domain.errors import SpecError
from propense.domain.specs import parse_policy
from propense.evaluation.targets import fixed
from propense.evaluation.targets.agent import Learning
from propense.evaluation.targets.base import Target
from propense.evaluation.targets.function import Function, PolicyFunction
from propense.evaluation.targets.trained import Trained, read_model
from propense_policies import POLICIES
from propense_policies.learners import learner_for

CONTESTANTS = ("champion", "challenger")
_FORMS = (
    "logged, champion, challenger, always:ARM, weights:a=0.7,b=0.3, column:NAME, file:PATH, "
    "python:MODULE:FUNCTION"
)


@dataclass(frozen=True)
class TargetSpec:
    """Parsed before the log is read, so that a slip shows at once, and built after."""

    name: str
    build: Callable[[float], Target]  # given the floor of the log
    columns: tuple[str, ...] = ()  # of probabilities, which it reads from the log


def parse_target(spec: str | PolicyFunction) -> TargetSpec:
    if not isinstance(spec, str):
        name = f"python:{getattr(spec, '__name__', 'function')}"
        return TargetSpec(name, lambda floor: Function(name, spec))
    kind, _, argument = spec.partition(":")
    target: Target
    if spec == "logged":
        target = fixed.Logged()
    elif spec == "uniform":
        target = fixed.Uniform()
    elif spec in CONTESTANTS:
        contestant = fixed.Contestant(spec)
        return TargetSpec(spec, lambda floor: contestant, contestant.columns)
    elif kind == "always" and argument:
        target = fixed.Weights({argument: 1.0})
    elif kind == "weights":
        target = fixed.Weights.parse(spec)
    elif kind == "column" and argument:
        return TargetSpec(spec, lambda floor: fixed.Column(argument), (argument,))
    elif kind == "python":
        target = Function.load(spec)
    elif kind == "file" and argument:
        model = read_model(spec)
        return TargetSpec(spec, lambda floor: Trained(model, floor))
    elif kind in POLICIES:
        policy, own = parse_policy(spec)

        def build(floor: float) -> Target:
            learner = learner_for(policy, floor if own.floor is None else own.floor)
            return Learning(spec, learner, own.half_life_s)

        return TargetSpec(spec, build)
    else:
        raise SpecError(spec, f"expected {_FORMS}, or one of {', '.join(POLICIES)}")
    return TargetSpec(spec, lambda floor: target)
