"""Each estimator's error on classification data turned into bandit logs, where the truth is known.

A least-squares classifier, fitted on a tenth of the rows, is the target with 10% exploration. The
log is of the other rows, by a policy that follows a classifier fitted on a fiftieth half the time
and is uniform otherwise. The reward is 1 for the right class.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from harness.simulated_logs import log_table
from propense import Visits, evaluate
from propense_policies.arrays import Floats
from propense_policies.sampler import draw_each

ESTIMATORS = ("ips", "snips", "clipped_ips", "dm", "dr")


def errors(data: pd.DataFrame, seed: int) -> tuple[float, list[float]]:
    random = np.random.default_rng(seed)
    data = data.sample(frac=1, random_state=seed, ignore_index=True)
    contexts = data.drop(columns="label")
    right = pd.get_dummies(data["label"]).to_numpy(float)
    x = pd.get_dummies(contexts).to_numpy(float)
    x = np.c_[(x - x.mean(axis=0)) / (x.std(axis=0) + 1e-9), np.ones(len(x))]
    held_out, width = len(x) // 10, right.shape[1]

    def policy(rows: int, explored: float) -> Floats:
        known = x[:rows]
        weights = np.linalg.solve(known.T @ known + np.eye(x.shape[1]), known.T @ right[:rows])
        return (
            np.eye(width)[(x[held_out:] @ weights).argmax(axis=1)] * (1 - explored)
            + explored / width
        )

    target, logged = policy(held_out, 0.1), policy(held_out // 5, 0.5)
    arm = draw_each(logged, random)
    reward = right[held_out:][np.arange(len(arm)), arm]
    columns = {name: values.tolist() for name, values in contexts[held_out:].items()}
    remaining = iter(target)

    def in_order(visits: Visits) -> list[Floats]:
        return [next(remaining) for _ in visits.contexts]

    log = log_table(logged, arm, reward, **columns)
    [result] = evaluate(log, in_order, context=list(columns), clip=10).policies
    truth = (target * right[held_out:]).sum(axis=1).mean()
    return truth, [result.estimates[name].value - truth for name in ESTIMATORS]


def main(files: list[Path], logs: int = 40) -> None:
    """FILES are CSVs with the class in a column named `label`."""
    print("| Data | True value | IPS | SNIPS | IPS clipped at 10 | DM | DR |\n" + "|---" * 7 + "|")
    for file in files:
        print(f"{file.stem}: {logs} logs", file=sys.stderr)
        data = pd.read_csv(file)
        truths, misses = zip(*(errors(data, seed) for seed in range(logs)), strict=True)
        cells = " | ".join(f"{error:.4f}" for error in np.sqrt(np.mean(np.square(misses), axis=0)))
        print(f"| {file.stem} | {np.mean(truths):.3f} | {cells} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
