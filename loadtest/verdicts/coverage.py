"""How often each method's interval misses the true lift, and how often it declines to answer."""

import re
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import repeat

import numpy as np
import typer

from harness.coverage import METHODS, SCENARIOS, outcomes
from propense_policies.arrays import Floats

_LOGS_PER_TASK = 50


def _cells(found: Floats) -> str:
    answered, missed, false = found.sum(axis=0)
    shares = f"{missed / answered:.1%} | {false / answered:.1%}" if answered else " | "
    return f"{1 - answered / len(found):.1%} | {shares}"


def main(logs: int = 1000, processes: int = 2, only: str = "", first_seed: int = 0) -> None:
    each = " | ".join(f"{method}: declines | misses | false" for method in METHODS[1:])
    print(f"| Logs | exact: holds | {each} |\n" + "|---" * 8 + "|")
    seeds = range(first_seed, first_seed - (-logs // _LOGS_PER_TASK))
    with ProcessPoolExecutor(processes) as pool:
        for name in filter(partial(re.search, only), SCENARIOS):
            print(f"{name}: {len(seeds) * _LOGS_PER_TASK} logs", file=sys.stderr)
            tasks = pool.map(outcomes, repeat(name), repeat(_LOGS_PER_TASK), repeat(None), seeds)
            exact, *others = np.concatenate(list(tasks)).swapaxes(0, 1)
            cells = " | ".join(map(_cells, others))
            print(f"| {name} | {1 - exact[:, 1].mean():.1%} | {cells} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
