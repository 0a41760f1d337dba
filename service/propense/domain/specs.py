"""A policy as it is written on a command line: `epsilon_greedy:epsilon=0.2,anneal=true`."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from propense.domain.errors import SpecError
from propense.domain.validation import Strict, describe
from propense_policies import POLICIES
from propense_policies.rules.base import LearningPolicy, Policy
from propense_policies.rules.fixed import Fixed
from propense_policies.rules.model_policy import ModelPolicy

Kind = TypeVar("Kind", bound=Policy)


class SpecSettings(Strict):
    """The settings of an experiment that a spec can give beside the policy's own parameters."""

    floor: float | None = Field(default=None, ge=0, le=1)
    half_life_s: float | None = Field(default=None, ge=0.001)


def parse_policy(spec: str) -> tuple[LearningPolicy, SpecSettings]:
    """A policy that can learn from a log or a simulation, with its settings."""
    return _parse(spec, POLICIES)


def parse_served_policy(spec: str) -> tuple[Policy, SpecSettings]:
    return _parse(spec, {**POLICIES, "model": ModelPolicy})


def _parse(spec: str, kinds: Mapping[str, type[Kind]]) -> tuple[Kind, SpecSettings]:
    kind, _, listed = spec.partition(":")
    if kind not in kinds:
        raise SpecError(spec, f"expected one of {', '.join(kinds)}")
    parameters: dict[str, Any] = {}
    for pair in listed.split(",") if listed else ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if not value or name in parameters:
            raise SpecError(spec, f"at {pair!r}, expected NAME=VALUE with each name once")
        parameters[name] = value
    settings = {
        name: parameters.pop(name) for name in SpecSettings.model_fields if name in parameters
    }
    try:
        if kinds[kind] is Fixed and parameters.keys() - {"arm"}:  # as in fixed:a=0.7,b=0.3
            parameters = {"weights": parameters}
        return (
            kinds[kind].model_validate(parameters, strict=False),
            SpecSettings.model_validate(settings, strict=False),
        )
    except ValidationError as error:
        known = [*kinds[kind].model_fields, *SpecSettings.model_fields][1:]
        raise SpecError(spec, f"{describe(error)} ({kind} takes {', '.join(known)})") from None
