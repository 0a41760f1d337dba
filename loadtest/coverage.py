"""How often the lift's interval holds the truth on a bandit's own log, beside a normal interval."""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import numpy as np
import typer

from loadtest.simulated_logs import SETTINGS
from propense import evaluate
from propense_policies.arrays import Floats

_LOGS_PER_TASK = 100


def held(name: str, runs: int, rows: int, seed: int) -> Floats:
    """For each log: whether ours held at every check, the normal one at the last and at every
    check, and the two final widths."""
    setting, outcomes = SETTINGS[name], []
    target = setting.target if len(setting.target_arms) > 1 else "always:0"
    for log, weights, lifts in setting.logs(runs, rows, seed):
        [result] = evaluate(log, target).policies
        counts = np.array([checkpoint.rows for checkpoint in result.history])
        truth = lifts.cumsum()[counts - 1] / counts
        low, high = np.array([(point.lift.low, point.lift.high) for point in result.history]).T

        scores = (weights - 1) * log["reward"].to_numpy()
        mean = scores.cumsum()[counts - 1] / counts
        margin = 1.96 * np.sqrt(((scores**2).cumsum()[counts - 1] / counts - mean**2) / counts)
        normal = np.abs(mean - truth) <= margin
        ours = (low <= truth) & (truth <= high)
        outcomes.append((ours.all(), normal[-1], normal.all(), high[-1] - low[-1], 2 * margin[-1]))
    return np.array(outcomes)


def main(logs: int = 1000, rows: int = 5000, processes: int = 2) -> None:
    print(
        "| Setting | Ours, at every check | Normal, at the end | Normal, at every check | Widths |"
    )
    print("|---|---|---|---|---|")
    seeds = range(-(-logs // _LOGS_PER_TASK))
    with ProcessPoolExecutor(processes) as pool:
        for name in SETTINGS:
            print(f"{name}: {len(seeds) * _LOGS_PER_TASK} logs", file=sys.stderr)
            tasks = pool.map(held, repeat(name), repeat(_LOGS_PER_TASK), repeat(rows), seeds)
            outcomes = np.concatenate(list(tasks))
            shares = " | ".join(f"{share:.1%}" for share in outcomes[:, :3].mean(axis=0))
            ours, normal = np.median(outcomes[:, 3:], axis=0)
            print(f"| {name} | {shares} | {ours:.2f}, {normal:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
