"""A simulation's figures in words, the same on a page and in a terminal."""

from propense.report.formats import counted, number
from propense.simulation.results import SimulatedPolicy, Simulation, Spread

HEADINGS = ("Total reward", "Per play", "Regret", "Regret, p95", "Best arm", "Floor", "Runs")
LEGEND = (
    "Means over the runs, ± the standard deviation between runs. Regret is the expected reward "
    "lost against always playing a best arm; p95 is its 95th percentile over the runs. "
    "Best arm is the share of plays on a best arm in the last tenth of the horizon."
)


def setting(simulation: Simulation) -> str:
    plays = counted(simulation.horizon, "play")
    return f"{simulation.description}. {plays} a run, seed {simulation.seed}."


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
