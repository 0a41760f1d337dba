"""Simulated trials: the traffic that each method needs, and how often an equal challenger wins."""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import get_args

import numpy as np
import scipy
import typer

from harness import simulated_logs as simulated
from harness.coverage import METHODS, looks_at
from propense import evaluate
from propense.domain.findings import Measure
from propense.domain.verdict import LiveMethod
from propense.evaluation.live.running import RunningTrial
from propense.evaluation.planning import POWER, plan
from propense_policies import ArmStats
from propense_policies.arrays import Floats
from propense_policies.rules.thompson import Thompson
from propense_policies.sampler import with_floor

app = typer.Typer()

_CLICKS = Measure.reward((0.0, 1.0))


def _each(run: Callable[[int], Floats], count: int, processes: int) -> Floats:
    with (
        ProcessPoolExecutor(processes) as pool,
        typer.progressbar(pool.map(run, range(count)), count, file=sys.stderr) as results,
    ):
        return np.array(list(results))


def _verdicts(rate: float, lift: float, share: float, rows: int, seed: int) -> Floats:
    """For each look: its decisions, and whether a z-test and each method find the lift."""
    [known] = simulated.clicks(share, 1, rows, seed, rate, lift)
    counts, looks = looks_at(known, first_look=rows // 30)
    is_second = known.table["arm"].to_numpy() == "1"
    reward = known.table["reward"].to_numpy()
    second, clicks, all_clicks = (
        one.cumsum()[counts - 1] for one in (is_second, is_second * reward, reward)
    )
    gap, pooled = clicks / second - (all_clicks - clicks) / (counts - second), all_clicks / counts
    z = gap / np.sqrt(pooled * (1 - pooled) * (1 / second + 1 / (counts - second)))
    found = looks[..., 1] > 0 if lift > 0 else looks[..., 2] < 0
    return np.c_[counts, np.sign(lift) * z > scipy.special.ndtri(0.975), found]


@app.command()
def power(
    rate: float = 0.03, lift: float = 0.1, share: float = 0.5, trials: int = 600, processes: int = 2
) -> None:
    """The decisions that give 80% power, beside a z-test on the same logs and beside `plan`."""
    planned = plan(rate, lift, share, None).methods
    rows = int(1.5 * max(need.decisions for need in planned.values()))
    results = _each(partial(_verdicts, rate, lift, share, rows), trials, processes)
    counts, found = results[0, :, 0], results[..., 1:]

    def needed(verdicts: Floats) -> float:
        return float(np.interp(POWER, np.maximum.accumulate(verdicts.mean(axis=0)), counts))

    z_test = needed(found[..., 0])
    print(
        "| Method | Decisions | ÷ z-test | `plan` | With one look, ÷ z-test |\n" + "|---" * 5 + "|"
    )
    print(f"| z-test | {z_test:,.0f} | 1 | | 1 |")
    for method, verdicts in zip(METHODS, np.moveaxis(found[..., 1:], 2, 0), strict=True):
        once = needed(verdicts)
        own = once if method == "fixed" else needed(np.maximum.accumulate(verdicts, axis=1))
        figures = f"{own:,.0f} | {own / z_test:.2f} | {planned[method].decisions:,}"
        print(f"| `{method}` | {figures} | {once / z_test:.2f} |")


def rollout(steps: int, rows: int, share: float, seed: int) -> Floats:
    """By live method: whether its first verdict is `better`, and whether it is `worse`.

    Thompson sampling is the champion and uniform the challenger, on three equal arms.
    """
    random, evaluation = np.random.default_rng(seed), RunningTrial()
    pulls, clicks, first = np.zeros(3), np.zeros(3), {}
    for _ in range(steps):
        own = with_floor(Thompson().probabilities(ArmStats.of_clicks(pulls, clicks)), 0.05)
        policies = np.tile(own, (rows, 1)), np.full((rows, 3), 1 / 3)
        table = simulated.trial_log(*policies, share, np.full(3, 0.05), random)
        arm = table["arm"].to_numpy().astype(int)
        pulls += np.bincount(arm, minlength=3)
        clicks += np.bincount(arm, table["reward"].to_numpy(), 3)
        evaluation.add(table, _CLICKS)
        for method in get_args(LiveMethod):
            verdict = evaluation.finding(method, _CLICKS).verdict
            if verdict in ("better", "worse"):
                first.setdefault(method, verdict)
    return np.array(
        [[first.get(m) == v for v in ("better", "worse")] for m in get_args(LiveMethod)]
    )


@app.command()
def rollouts(
    count: int = 200, steps: int = 100, rows: int = 2000, share: float = 0.2, processes: int = 2
) -> None:
    """How often an automatic challenger that is no better is promoted, or is ended."""
    shares = _each(partial(rollout, steps, rows, share), count, processes).mean(axis=0)
    print("| Method | Promoted | Ended |\n|---|---|---|")
    for method, (promoted, ended) in zip(get_args(LiveMethod), shares, strict=True):
        print(f"| `{method}` | {promoted:.1%} | {ended:.1%} |")


def _on_revenue(rows: int, seed: int) -> Floats:
    [known] = simulated.revenue(0.5, 0.2, 1, rows, seed)
    reward, is_second = known.table["reward"].to_numpy(), known.table["arm"].to_numpy() == "1"
    welch = scipy.stats.ttest_ind(reward[is_second], reward[~is_second], equal_var=False)
    results = (evaluate(known.table, "always:1", reward_range=(0, 5000), method=m) for m in METHODS)
    verdicts = [result.policies[0].verdict == "better" for result in results]
    return np.array([welch.pvalue < 0.05 and welch.statistic > 0, *verdicts])


@app.command()
def revenue(logs: int = 100, rows: int = 300_000, processes: int = 2) -> None:
    """How often one look finds a lift of 20% in long-tailed revenue."""
    shares = _each(partial(_on_revenue, rows), logs, processes).mean(axis=0)
    for name, share in zip(("Welch's test", *METHODS), shares, strict=True):
        print(f"{name}: {share:.0%}")


if __name__ == "__main__":
    app()
