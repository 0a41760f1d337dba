"""A policy as it is written on a command line: `epsilon_greedy:epsilon=0.2,anneal=true`."""

from pydantic import Field, ValidationError

from propense.errors import SpecError
from propense.validation import Strict, describe
from propense_policies import POLICIES, ContextualPolicy, CountingPolicy


class Settings(Strict):
    """The settings of an experiment that a spec can give beside the policy's own parameters."""

    floor: float | None = Field(default=None, ge=0, le=1)
    half_life_s: float | None = Field(default=None, ge=0.001)


def parse_policy(spec: str) -> tuple[CountingPolicy | ContextualPolicy, Settings]:
    kind, _, listed = spec.partition(":")
    if kind not in POLICIES:
        raise SpecError(spec, f"expected one of {', '.join(POLICIES)}")
    parameters: dict[str, str] = {}
    for pair in listed.split(",") if listed else ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if not value or name in parameters:
            raise SpecError(spec, f"at {pair!r}, expected NAME=VALUE with each name once")
        parameters[name] = value
    settings = {name: parameters.pop(name) for name in Settings.model_fields if name in parameters}
    try:
        return (
            POLICIES[kind].model_validate(parameters, strict=False),
            Settings.model_validate(settings, strict=False),
        )
    except ValidationError as error:
        known = [*POLICIES[kind].model_fields, *Settings.model_fields][1:]
        raise SpecError(spec, f"{describe(error)} ({kind} takes {', '.join(known)})") from None
