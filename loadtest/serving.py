"""/choose beside an empty FastAPI route, an empty ASGI handler and the textbook design."""

import re
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
import typer
from redis import Redis

from loadtest.baselines import ARMS
from loadtest.rig import Result, Rig, compare
from tests.support.processes import RedisServer

BODIES = [{"experiment": "headline"}]
# visitors.lua sends the decide key.
KEYS = {
    "PROPENSE_DECIDE_KEYS": "benchmark-decide-key",
    "PROPENSE_ADMIN_KEYS": "benchmark-admin-key",
}


def redis_use(redis: Redis) -> np.ndarray:
    """Bytes of memory, and seconds of CPU."""
    info = redis.info()
    return np.array([info["used_memory"], info["used_cpu_sys"] + info["used_cpu_user"]])


def main(seconds: int = 5, rounds: int = 3, only: str = "") -> None:
    """--only is a pattern for the cases' names."""
    costs: dict[str, list[np.ndarray]] = defaultdict(list)

    def propense(
        connections: int = 64,
        rewarded: float = 0,
        window_s: int = 600,
        experiments: int = 1,
        cost_label: str = "",
        slots: int = 0,
        batch: int = 0,
    ) -> Result:
        names = [f"headline-{number}" for number in range(experiments)]
        bodies = [{"experiment": name} for name in Random(0).choices(names, k=20 * experiments)]
        arms = [f"arm-{number}" for number in range(30)] if slots else ARMS
        if slots:
            bodies = [body | {"slots": slots} for body in bodies]
        if batch:
            bodies = [{"requests": bodies[:1] * batch}]
        with rig.propense("--archive-interval", min(window_s, 30), **KEYS) as service:
            for name in names:
                service.put(name, arms=arms, reward_window_s=window_s)
                service.choose(name)
            before = redis_use(redis := service.private_redis())
            path = "/choose/batch" if batch else "/choose"
            result = rig.load(service.url, bodies, connections, rewarded, path)
            if batch:  # It counts decisions, where its times are those of whole batches.
                result = replace(result, requests=result.requests * batch, rate=result.rate * batch)
            used = redis_use(redis) - before
            stored = sum(
                e["decisions"] for e in service.http.get("/experiments").json()["experiments"]
            )
            if not rewarded and stored < result.requests:
                raise SystemExit(f"{result.requests} were acknowledged, but {stored} stored")
            if cost_label and not result.disturbed:
                costs[cost_label].append(used / (stored - experiments))
            return result

    def baseline(name: str, connections: int = 64) -> Result:
        return rig.load_baseline(name, BODIES, connections, redis.url)

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        redis = RedisServer(rig.folder / "redis", "--appendonly", "yes", "--appendfsync", "always")
        cases = {
            "empty FastAPI": partial(baseline, "empty_fastapi"),
            "Propense /choose": partial(propense, cost_label="one experiment"),
            "Propense, 10% of decisions rewarded": partial(propense, rewarded=0.1),
            "Propense, archiving as fast as it decides": partial(
                propense, window_s=1, cost_label="archiving included"
            ),
            "Propense, 1,000 experiments": partial(
                propense, experiments=1000, cost_label="1,000 experiments"
            ),
            "Propense, five slots from 30 arms": partial(
                propense, slots=5, cost_label="five slots from 30 arms"
            ),
            "Propense, decisions in batches of 100": partial(propense, connections=8, batch=100),
            "Propense, decisions in batches of 1,000": partial(propense, connections=4, batch=1000),
            "empty ASGI handler": partial(baseline, "empty_asgi"),
            "textbook design": partial(baseline, "textbook"),
            "Propense, one connection": partial(propense, connections=1),
            "empty FastAPI, one connection": partial(baseline, "empty_fastapi", connections=1),
        }
        cases = {n: case for n, case in cases.items() if n == "empty FastAPI" or re.search(only, n)}
        try:
            compare(cases, rounds, against="empty FastAPI")
        finally:
            redis.kill()
    print("\n| Redis, for each decision | Bytes held | µs of CPU |\n|---|---|---|")
    for label, runs in costs.items():
        memory, cpu_s = np.median(runs, axis=0)
        print(f"| {label} | {memory:.0f} | {1e6 * cpu_s:.1f} |")


if __name__ == "__main__":
    typer.run(main)
