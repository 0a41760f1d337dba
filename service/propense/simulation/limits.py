"""Limits on a simulation. docs/simulation.md states them."""

from propense.domain.errors import SetupError

ARMS = 1_000
HORIZON = 1_000_000
RUNS = 10_000
POLICIES = 24
WORK = 10**10  # runs × horizon × arms, for one policy
MAGNITUDE = 10**9  # of a mean, and of the noise


def require_within(what: str, value: float, low: float, high: float, hint: str = "") -> None:
    if not low <= value <= high:
        raise SetupError(f"{what} must be from {low:,.12g} to {high:,.12g}, not {value:,}{hint}")
