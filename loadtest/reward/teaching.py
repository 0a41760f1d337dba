"""What an experiment earns after being taught a log, beside the one that wrote it and a new one."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import typer
from numpy.random import Generator

from harness.processes import BIN, Service, environment, eventually
from harness.traffic import wait_for_rows
from loadtest.reward.app_traffic import APPS, Visit

_ROUND = 100
_FIT_S = 6  # for a fit that is due to end


def play(service: Service, name: str, visits: Sequence[Visit], random: Generator) -> float:
    """The mean expected reward, over HTTP."""
    earned = []
    for start in range(0, len(visits), _ROUND):
        some = visits[start : start + _ROUND]
        arms = [{"id": arm, "features": own} for arm, own in some[0].arms.items()]
        told = service.choose_many(name, [{"context": one.context, "arms": arms} for one in some])
        rewards = []
        for visit, decision in zip(some, told, strict=True):
            earned.append(visit.rates[list(visit.arms).index(decision["arm"])])
            if random.random() < earned[-1]:
                rewards.append({"decision_id": decision["decision_id"], "reward": visit.amount})
        service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()
    return float(np.mean(earned))


def run(app: str, policy: str, rows: int, decisions: int) -> dict[str, float]:
    random = np.random.default_rng(0)
    visits = list(islice(APPS[app][0](random), rows + decisions))
    config = {"policy": {"type": policy}, "reward_window_s": 5, "reward_range": [0, 1000]}
    if all(visit.amount == 1 for visit in visits):
        del config["reward_range"]

    def caught_up(name: str, pulls: int) -> None:
        eventually(lambda: (service.get(name)["model"] or {"pulls": pulls})["pulls"] >= pulls)

    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder), "--archive-interval", 2)
        try:
            for name in ("live", "taught", "new"):
                service.put(name, **config)
            for start in range(0, rows, 1000):
                play(service, "live", visits[start : min(start + 1000, rows)], random)
                caught_up("live", min(start + 1000, rows))
            wait_for_rows(service.logs, "live", rows)
            teach = ["experiments", "teach", "taught", service.logs, "--url", service.url]
            started_at = time.monotonic()
            subprocess.run([BIN / "propense", *teach], check=True, stdout=2, env=environment())
            caught_up("taught", rows)
            teaching_s = time.monotonic() - started_at
            time.sleep(_FIT_S)
            names = "live", "taught", "new"
            earned = {name: play(service, name, visits[rows:], random) for name in names}
            return earned | {"teaching_s": teaching_s}
        finally:
            service.stop()


def main(policy: str = "auto", rows: int = 50_000, decisions: int = 1_000, only: str = "") -> None:
    """The apps are those of app_traffic.py. All three experiments then get the same visitors."""
    print("| App | Live | Taught ÷ live | New ÷ live | Teaching s |\n|---|---|---|---|---|")
    for app in only.split(",") if only else APPS:
        print(f"{app}: {rows:,} decisions", file=sys.stderr)
        live, taught, new, teaching_s = run(app, policy, rows, decisions).values()
        figures = f"{live:.3f} | {taught / live:.2f} | {new / live:.2f} | {teaching_s:.0f}"
        print(f"| {app} | {figures} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
