"""Thompson's regret when rewards come late, beside release 0.1, which counts them as misses."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import typer

from harness.processes import run
from harness.releases import unpack_release

MEANS = ",".join(f"{mean:.4f}" for mean in np.linspace(0.02, 0.07, 10))


def regret(delay: int, runs: int, *options: object, **settings: str) -> str:
    """The mean over the runs, and its standard error."""
    arms = ["--means", MEANS, "--horizon", 40_000, "--delay", delay, "--runs", runs]
    done = run(
        "propense", "simulate", *arms, "--policy", "thompson", "--json", *options, **settings
    )
    done.check_returncode()
    [result] = json.loads(done.stdout)["policies"]
    return f"{result['regret']:.0f} ± {result['spread']['regret'] / math.sqrt(runs):.0f}"


def main(runs: int = 200) -> None:
    print("| Mean delay | A miss at once | Weighted by age |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        release = unpack_release("f8edb54", Path(folder))
        for delay in (1, 300, 2000, 5000):
            before, now = regret(delay, runs, **release), regret(delay, runs, "--window", 10_000)
            print(f"| {delay:,} | {before} | {now} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
