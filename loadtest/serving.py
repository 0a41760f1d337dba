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

from harness.processes import RedisServer, Service
from loadtest.baselines import ARMS, visits
from loadtest.rig import Result, Rig, compare

BODIES = [{"experiment": "headline"}]
# visitors.lua sends the decide key.
KEYS = {
    "PROPENSE_DECIDE_KEYS": "benchmark-decide-key",
    "PROPENSE_ADMIN_KEYS": "benchmark-admin-key",
}


# Decisions close during the run, so the archiver has as much to do as in a steady state.
_SHORT_WINDOW_S = 1


def archive_lag_s(service: Service) -> float:
    text = service.http.get("/metrics").text
    return float(re.search(r"^propense_archive_lag_seconds\S* (\S+)", text, re.MULTILINE)[1])


def redis_use(redis: Redis) -> np.ndarray:
    """Bytes of memory, and seconds of CPU."""
    info = redis.info()
    return np.array([info["used_memory"], info["used_cpu_sys"] + info["used_cpu_user"]])


def main(seconds: int = 5, rounds: int = 3, only: str = "") -> None:
    """--only is a pattern for the cases' names."""
    lags: list[float] = []
    costs: dict[str, list[np.ndarray]] = defaultdict(list)

    def propense(
        connections: int = 64,
        experiments: int = 1,
        cost_label: str = "",
        slots: int = 0,
        batch: int = 0,
        is_real: bool = False,
        policy: str = "thompson",
        words: int = 0,
    ) -> Result:
        rewarded, window_s = 0.0, 600
        names = [f"headline-{number}" for number in range(experiments)]
        bodies = [{"experiment": name} for name in Random(0).choices(names, k=20 * experiments)]
        if is_real:
            bodies = [bodies[0] | visit for visit in visits(2000, words)]
            rewarded, window_s = 0.1, _SHORT_WINDOW_S
        arms = [f"arm-{number}" for number in range(30)] if slots else ARMS
        if slots:
            bodies = [body | {"slots": slots} for body in bodies]
        if batch:
            bodies = [{"requests": bodies[:1] * batch}]
        with rig.propense("--archive-interval", min(2 * window_s, 30), **KEYS) as service:
            for name in names:
                service.put(name, arms=arms, reward_window_s=window_s, policy={"type": policy})
                service.choose(name)
            before = redis_use(redis := service.private_redis())
            path = "/choose/batch" if batch else "/choose"
            result = rig.load(service.url, bodies, connections, rewarded, path)
            if batch:  # It counts decisions, where its times are those of whole batches.
                result = replace(result, requests=result.requests * batch, rate=result.rate * batch)
            used = redis_use(redis) - before
            if window_s == _SHORT_WINDOW_S:
                lags.append(archive_lag_s(service))
            stored = sum(
                e["decisions"] for e in service.http.get("/experiments").json()["experiments"]
            )
            if not rewarded and stored < result.requests:
                raise SystemExit(f"{result.requests} were acknowledged, but {stored} stored")
            if cost_label and not result.disturbed:
                costs[cost_label].append(used / (stored - experiments))
            return result

    def baseline(name: str, connections: int = 64, bodies: list = BODIES) -> Result:
        return rig.load_baseline(name, bodies, connections, redis.url)

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        redis = RedisServer(rig.folder / "redis", "--appendonly", "yes", "--appendfsync", "always")
        cases = {
            "empty FastAPI": partial(baseline, "empty_fastapi"),
            "FastAPI, reading a realistic body": partial(
                baseline, "empty_fastapi", bodies=[BODIES[0] | visit for visit in visits(2000)]
            ),
            "Propense, realistic": partial(propense, is_real=True, cost_label="realistic"),
            "Propense, realistic, under `auto`": partial(propense, is_real=True, policy="auto"),
            "Propense, under `auto`, with 50 words more": partial(
                propense, is_real=True, policy="auto", words=50
            ),
            "Propense, bare": partial(propense, cost_label="bare"),
            "Propense, bare, 1,000 experiments": partial(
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
    if lags:
        print(f"\nWhere the archiver had work, it ended at most {max(lags):.1f} s behind.")
    print("\n| Redis, for each decision | Bytes held | µs of CPU |\n|---|---|---|")
    for label, runs in costs.items():
        memory, cpu_s = np.median(runs, axis=0)
        print(f"| {label} | {memory:.0f} | {1e6 * cpu_s:.1f} |")


if __name__ == "__main__":
    typer.run(main)
