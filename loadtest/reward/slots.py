"""Slots: how much a policy earns on pages, and how often intervals on their logs hold."""

import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from harness.processes import Service
from harness.slot_logs import held
from propense_policies.arrays import Floats

SEEN = np.array([1, 0.5, 0.25])
_VISITS_PER_ROUND = 50

app = typer.Typer()


def _play(service: Service, policy: str, run: int, visits: int, pause_s: float) -> Floats:
    """Each visit's share of the gap from uniform choice to the best page."""
    random, name = np.random.default_rng(run), f"{policy}-{run}"
    rates = dict(
        zip(map(str, range(20)), random.permutation(np.linspace(0.03, 0.3, 20)), strict=True)
    )
    service.put(name, arms=list(rates), policy={"type": policy})
    earned = []
    for _ in range(visits // _VISITS_PER_ROUND):
        told = service.choose_many(name, [{"slots": len(SEEN)}] * _VISITS_PER_ROUND)
        chances = np.array([[rates[slot["arm"]] for slot in one["slots"]] for one in told]) * SEEN
        clicks = [
            {"decision_id": told[visit]["decision_id"], "slot": str(slot)}
            for visit, slot in np.argwhere(random.random(chances.shape) < chances).tolist()
        ]
        service.http.post("/reward/batch", json={"requests": clicks}).raise_for_status()
        earned += chances.sum(axis=1).tolist()
        time.sleep(pause_s)
    service.http.delete(f"/experiments/{name}")
    ranked = np.sort(list(rates.values()))[::-1]
    uniform, best = ranked.mean() * SEEN.sum(), ranked[: len(SEEN)] @ SEEN
    return (np.array(earned) - uniform) / (best - uniform)


@app.command()
def score(
    policy: Annotated[list[str], typer.Option()] = ["thompson"],  # noqa: B006
    runs: int = 30,
    visits: int = 8000,
    at_once: int = 10,
    pause_s: float = 0.1,
) -> None:
    """Twenty arms at 3 to 30% in three slots, over HTTP, with the default settings."""
    print("| Policy | Second half | Its worst run | All visits |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(at_once) as pool:
        service = Service(Path(folder))
        try:
            for one in policy:
                print(f"{one}: {runs} runs", file=sys.stderr)
                setting = repeat(service), repeat(one), range(runs), repeat(visits), repeat(pause_s)
                shares = np.array(list(pool.map(_play, *setting)))
                late = shares[:, visits // 2 :].mean(axis=1)
                print(
                    f"| {one} | {late.mean():.2f} | {late.min():.2f} | {shares.mean():.2f} |",
                    flush=True,
                )
        finally:
            service.stop()


@app.command()
def coverage(logs: int = 400, visits: int = 2000, processes: int = 2) -> None:
    """How often the lift's interval holds at every check, on the logs of `slot_log`."""
    with (
        ProcessPoolExecutor(processes) as pool,
        typer.progressbar(
            pool.map(held, repeat(visits), range(logs)), logs, file=sys.stderr
        ) as each,
    ):
        found = np.array(list(each))
    print("| Target | Held at every check | Mean error | Its standard error |\n|---|---|---|---|")
    for target, (holds, errors) in zip(
        ("uniform", "the challenger"), found.transpose(1, 2, 0), strict=True
    ):
        error = f"{errors.mean():+.4f} | {errors.std() / logs**0.5:.4f}"
        print(f"| {target} | {holds.mean():.1%} | {error} |")


if __name__ == "__main__":
    app()
