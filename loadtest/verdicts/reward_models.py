"""The error of `dr` on logs made from the tasks of real_data.py, where the truth is known.

The log is of the first 6,000 visits. Half the time it plays the arm that is best on average, and
otherwise any. The target is what `linucb` has learned from playing the next 6,000.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import typer
from pydantic_core import to_json

from loadtest.reward.app_traffic import Visit
from loadtest.reward.apps import Propense
from loadtest.reward.real_apps import score
from loadtest.reward.real_data import read_task, scales
from propense import Visits, evaluate
from propense.cli.terminal import progress
from propense.evaluation.pipeline.blended import BlendedReward
from propense_policies.arrays import Floats
from propense_policies.sampler import draw_each

ROWS = 6_000


@cache
def target_for(name: str) -> Floats:
    task, learner = read_task(name), Propense("linucb")
    later = slice(ROWS, 2 * ROWS)
    score(task._replace(contexts=task.contexts[later], rewards=task.rewards[later]), learner, 0)
    arms = {arm: {} for arm in task.arms}
    return learner.probabilities(
        [Visit(one, arms, task.rewards[0]) for one in task.contexts[:ROWS]]
    )


def errors(name_and_seed: tuple[str, int]) -> list[float]:
    """Of IPS, of DR on the ridge alone, and of DR as it is; each as a share of the true value."""
    task, random = read_task(name_and_seed[0]), np.random.default_rng(name_and_seed[1])
    table, each, one_hot = task.rewards[:ROWS], np.arange(ROWS), np.eye(len(task.arms))
    logged = 0.5 * one_hot[table.mean(axis=0).argmax()] + 0.5 / len(task.arms)
    arm = draw_each(np.tile(logged, (ROWS, 1)), random)
    target = target_for(name_and_seed[0])
    log = {
        "arm": arm,
        "arms": [list(range(len(task.arms)))] * ROWS,
        "propensity": logged[arm],
        "reward": table[each, arm],
        "context": [to_json(context).decode() for context in task.contexts[:ROWS]],
    }

    def estimates() -> dict[str, float]:
        remaining = iter(target)

        def in_order(visits: Visits) -> list[Floats]:
            return [next(remaining) for _ in visits.contexts]

        bounds = min(table.min(), 0), table.max()
        [result] = evaluate(pa.table(log), in_order, reward_range=bounds).policies
        return {name: one.value for name, one in result.estimates.items()}

    with patch.object(BlendedReward, "learn"):
        alone = estimates()
    truth = (target * table).sum(axis=1).mean()
    return [value / truth - 1 for value in (alone["ips"], alone["dr"], estimates()["dr"])]


def main(logs: int = 20, processes: int = 2) -> None:
    runs, found = list(product(scales(), range(logs))), []
    with ProcessPoolExecutor(processes) as pool, progress("Evaluating") as show:
        for one in pool.map(errors, runs):
            found.append(one)
            show(len(found) / len(runs))
    table = np.sqrt(np.mean(np.reshape(found, (-1, logs, 3)) ** 2, axis=1))
    print("| Task | IPS | DR, on the ridge alone | DR |\n|---|---|---|---|")
    for name, row in zip([*scales(), "Mean"], [*table, table.mean(axis=0)], strict=True):
        print(f"| {name} | {' | '.join(f'{error:.1%}' for error in row)} |")


if __name__ == "__main__":
    typer.run(main)
