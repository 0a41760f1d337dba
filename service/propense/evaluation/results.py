"""What an evaluation finds. `dataclasses.asdict` of it is the JSON output."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    value: float | None


@dataclass(frozen=True)
class Diagnostics:
    ess: float
    mean_weight: float
    max_weight: float
    unsupported_mass: float | None  # None if the target gives no full distribution


@dataclass(frozen=True)
class PolicyResult:
    policy: str
    estimates: dict[str, Estimate]
    diagnostics: Diagnostics


@dataclass(frozen=True)
class Evaluation:
    rows: int
    experiment: str | None
    logged_value: float
    warnings: list[str]
    policies: list[PolicyResult]
