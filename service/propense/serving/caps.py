"""Leaves the arms that have reached the cap on their count out of a request."""

from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ChooseRequest


def spent_arms(config: ExperimentConfig, spent: int) -> list[str]:
    """`spent` has a bit for each of the `count_caps`, as caps.lua gives it."""
    return [arm for at, (arm, *_) in enumerate(config.count_caps) if spent >> at & 1]


def without(arms: list[str], request: ChooseRequest) -> ChooseRequest:
    """A pin of one of these arms leaves its slot to the policy, as that of a blocked arm does."""
    slots = request.slots
    if isinstance(slots, list):
        slots = [one.model_copy(update={"pin": None}) if one.pin in arms else one for one in slots]
    return request.model_copy(update={"exclude": [*(request.exclude or ()), *arms], "slots": slots})
