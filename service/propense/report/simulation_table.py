"""A simulation's figures in words, the same on a page and in a terminal."""

from collections.abc import Sequence

from propense.report.formats import counted, number
from propense.simulation.results import SimulatedPolicy, Simulation, Spread, leaders

HEADINGS = ("Total reward", "Per play", "Regret", "Regret, p95", "Best arm", "Floor", "Runs")
LEGEND = (
    "Means over the runs, ± the standard deviation between runs. Regret is the expected reward "
    "lost against always playing a best arm; p95 is its 95th percentile over the runs. "
    "Best arm is the share of plays on a best arm in the last tenth of the horizon."
)


def setting(simulation: Simulation) -> str:
    plays = counted(simulation.horizon, "play")
    return f"{simulation.description}. {plays} a run, seed {simulation.seed}."


def conclusion(results: Sequence[SimulatedPolicy]) -> tuple[str, str]:
    """Who has won, and how sure that is."""
    best, *alike = leaders(results)
    regret = number(best.regret.mean, within=_deviation(best.regret))
    if len(results) == 1:
        return f"{best.policy} has a regret of {regret}.", "Add a policy to compare it with."
    winner = f"{best.policy} has the least regret, {regret}."
    if min(one.runs for one in results) < 2:
        return winner, "One run cannot tell policies apart, so ask for more."
    if not alike:
        return winner, "It beats every other, at 95%."
    names = ", ".join(one.policy for one in alike)
    return winner, f"At 95%, these runs cannot tell it from {names}."


def cells(result: SimulatedPolicy) -> list[str]:
    return [
        _with_spread(result.total_reward),
        number(result.mean_reward.mean),
        _with_spread(result.regret),
        number(result.regret_p95, within=_deviation(result.regret)),
        f"{result.best_arm_rate.mean:.1%}",
        number(result.floor),
        f"{result.runs:,}",
    ]


def _with_spread(spread: Spread) -> str:
    deviation = _deviation(spread)
    mean = number(spread.mean, within=deviation)
    return f"{mean} ± {number(deviation, within=deviation)}" if deviation else mean


def _deviation(spread: Spread) -> float:
    """The runs' deviation, or 0 where they differ only by rounding."""
    deviation = spread.deviation or 0.0
    return deviation if deviation > 1e-12 * abs(spread.mean) else 0.0
