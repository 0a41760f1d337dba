"""/choose beside an empty FastAPI route, an empty ASGI handler and the textbook design."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import typer

from loadtest.baselines import ARMS
from loadtest.rig import Result, Rig, compare
from tests.support.processes import RedisServer

BODIES = [{"experiment": "headline"}]


def main(seconds: int = 5, rounds: int = 3) -> None:
    bytes_per_decision: list[float] = []

    def propense(connections: int = 64, rewarded: float = 0, window_s: int = 600) -> Result:
        with rig.propense("--archive-interval", min(window_s, 30)) as service:
            service.put("headline", arms=ARMS, reward_window_s=window_s)
            redis = service.private_redis()
            before = redis.info("memory")["used_memory"]
            result = rig.load(service.url, BODIES, connections, rewarded)
            stored = service.get("headline")["decisions"]
            if not rewarded and stored < result.requests:
                raise SystemExit(f"{result.requests} were acknowledged, but {stored} stored")
            if (connections, rewarded, window_s) == (64, 0, 600):
                bytes_per_decision.append((redis.info("memory")["used_memory"] - before) / stored)
            return result

    def baseline(name: str, connections: int = 64) -> Result:
        with rig.baseline(name, redis.url) as url:
            return rig.load(url, BODIES, connections)

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        redis = RedisServer(rig.folder / "redis", "--appendonly", "yes", "--appendfsync", "always")
        cases = {
            "empty FastAPI": partial(baseline, "empty_fastapi"),
            "Propense /choose": propense,
            "Propense, 10% of decisions rewarded": partial(propense, rewarded=0.1),
            "Propense, archiving as fast as it decides": partial(propense, window_s=1),
            "empty ASGI handler": partial(baseline, "empty_asgi"),
            "textbook design": partial(baseline, "textbook"),
            "Propense, one connection": partial(propense, connections=1),
            "empty FastAPI, one connection": partial(baseline, "empty_fastapi", connections=1),
        }
        try:
            compare(cases, rounds, against="empty FastAPI")
        finally:
            redis.kill()
    print(f"\nRedis bytes per open decision: {statistics.median(bytes_per_decision):.0f}")


if __name__ == "__main__":
    typer.run(main)
