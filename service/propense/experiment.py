"""An experiment's configuration, as users write it over HTTP and in TOML."""

import json
import re
import tomllib
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, Tag, field_validator, model_validator

from propense import limits
from propense.errors import RequestError, SetupError
from propense.validation import BRANCH, NAME_PATTERN, Features, Id, Strict, parse
from propense_policies.model_policy import ModelPolicy
from propense_policies.registry import AnyPolicy
from propense_policies.thompson import Thompson


class Arm(Strict):
    """An arm with features that describe it."""

    id: Id
    features: Features = Field(default_factory=dict)


def arm_ids(arms: list[str | Arm]) -> list[str]:
    return [arm if isinstance(arm, str) else arm.id for arm in arms]


def arm_features(arms: list[str | Arm]) -> dict[str, Features]:
    return {arm.id: arm.features for arm in arms if not isinstance(arm, str) and arm.features}


def _each_once(arms: list[str | Arm]) -> list[str | Arm]:
    ids = arm_ids(arms)
    if len(set(ids)) < len(ids):
        raise ValueError(f"{Counter(ids).most_common(1)[0][0]!r} is listed more than once")
    return arms


_ArmList = list[Annotated[Id, Tag(f"{BRANCH}id")] | Annotated[Arm, Tag(f"{BRANCH}object")]]
Arms = Annotated[
    _ArmList, Field(max_length=limits.ARMS, fail_fast=True), AfterValidator(_each_once)
]
_Catalogue = Annotated[
    _ArmList, Field(max_length=limits.CATALOGUE, fail_fast=True), AfterValidator(_each_once)
]
_Bound = Annotated[float, Field(ge=-limits.REWARD_MAGNITUDE, le=limits.REWARD_MAGNITUDE)]


class ExperimentConfig(Strict):
    """Everything about an experiment that its owner sets."""

    arms: _Catalogue = Field(
        default=[], description="May be empty if every request brings its own."
    )
    policy: AnyPolicy = Thompson()
    floor: float = Field(
        default=0.05, ge=0, le=1, description="Each of K eligible arms gets at least floor / K."
    )
    reward_window_s: float = Field(
        default=600.0, ge=1, le=limits.WINDOW_S, description="How long a decision accepts a reward."
    )
    reward_range: tuple[_Bound, _Bound] = (0.0, 1.0)
    default_reward: float = Field(default=0.0, description="Earned when no reward comes.")
    half_life_s: float | None = Field(
        default=None, ge=0.001, le=1e10, description="What is learned counts half after this long."
    )
    forget_arms_after_s: float = Field(
        default=30 * 86_400.0,
        ge=1,
        le=1e10,
        description="An arm that is neither configured nor offered for this long is cleared.",
    )

    @field_validator("reward_range")
    @classmethod
    def _ascending(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if not bounds[1] - bounds[0] >= 1e-9:
            raise ValueError("give the lowest reward first and then a higher one, such as [0, 1]")
        return bounds

    @model_validator(mode="after")
    def _default_within_range(self) -> Self:
        low, high = self.reward_range
        if not low <= self.default_reward <= high:
            raise ValueError(
                f"default_reward {self.default_reward:g} lies outside reward_range "
                f"[{low:g}, {high:g}]"
            )
        return self

    @model_validator(mode="after")
    def _few_enough_arms(self) -> Self:
        if len(self.arms) > limits.ARMS and not isinstance(self.policy, ModelPolicy):
            raise ValueError(f"arms may list at most {limits.ARMS}, unless the policy is `model`")
        return self

    @cached_property
    def arm_ids(self) -> tuple[str, ...]:
        return tuple(arm_ids(self.arms))

    @cached_property
    def arm_features(self) -> dict[str, Features]:
        return arm_features(self.arms)


def check_name(name: str) -> str:
    """Names become Redis keys, folder names and metric labels, so they are kept plain."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise RequestError(
            f"name: use 1 to {limits.NAME_LENGTH} letters, digits, '_', '.' or '-', "
            "starting with a letter or a digit"
        )
    return name


def read_config_file(path: Path) -> dict[str, ExperimentConfig]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"{path}: cannot be read as UTF-8 TOML: {error}") from None
    tables: dict[str, Any] = document.pop("experiments", {})
    if document or not isinstance(tables, dict):
        found = next(iter(document), "experiments")
        raise SetupError(f"{path}: found {found!r}, but only [experiments.NAME] tables belong here")
    configs = {}
    for name, table in tables.items():
        try:
            configs[check_name(name)] = parse(
                ExperimentConfig, json.dumps(table, default=str).encode()
            )
        except RequestError as error:
            raise SetupError(f"{path}: [experiments.{name}] {error}") from None
    return configs
