"""The memory that Redis takes for an open decision, beside the rule in docs/operations.md."""

import json
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import NamedTuple

import typer

from harness.processes import Service
from loadtest.baselines import contexts
from loadtest.speed.large_requests import candidates

_RANDOM = Random(0)
_CATALOGUE, _CONTEXTS = candidates(20_000, 4), contexts(1000)


class Traffic(NamedTuple):
    per_second: int
    arms: list[dict]  # that are configured
    request: Callable[[int], dict] = lambda number: {}
    policy: str = "thompson"


def _visit(number: int) -> dict:
    return {"context": _CONTEXTS[number % len(_CONTEXTS)], "unit": f"user-{number}"}


CASES = {
    "10 arms": Traffic(1000, _CATALOGUE[:10]),
    "10 arms, ten fields and a unit": Traffic(1000, _CATALOGUE[:10], _visit),
    "10 arms and a key": Traffic(1000, _CATALOGUE[:10], lambda number: {"key": f"visit-{number}"}),
    "10 arms, seldom": Traffic(1, _CATALOGUE[:10]),
    "100 arms with features": Traffic(1000, _CATALOGUE[:100]),
    "100 arms with features, seldom": Traffic(1, _CATALOGUE[:100]),
    "100 arms with features, linucb": Traffic(200, _CATALOGUE[:100], _visit, "linucb"),
    "five slots from 30 arms": Traffic(200, _CATALOGUE[:30], lambda number: {"slots": 5}),
    "the same 1,000 candidates with features": Traffic(
        20, [], lambda _: {"arms": _CATALOGUE[:1000]}
    ),
    "any 1,000 of 20,000 with features": Traffic(
        20, [], lambda _: {"arms": _RANDOM.sample(_CATALOGUE, 1000)}
    ),
}


def by_the_rule(traffic: Traffic) -> float:
    one, another = traffic.request(0), traffic.request(1)
    arms, slots = len(one.get("arms", traffic.arms)), one.get("slots", 1)
    size = (
        100 + 100 * slots + 350 / traffic.per_second + 150 * ("key" in one) + 170 * ("unit" in one)
    )
    size += len(json.dumps([one.get(name, "") for name in ("context", "unit", "key")]))
    if arms <= 64:
        size += 8 * arms * slots
    else:
        size += (200 + 4 * arms) / (
            1 if traffic.policy != "thompson" else max(traffic.per_second / 10, 1)
        )
    if one.get("arms") != another.get("arms"):
        size += len(zlib.compress(json.dumps(one["arms"]).encode(), 1))
    return size


def main(seconds: int = 10) -> None:
    print("| Traffic | A second | Bytes each | By the rule |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder))
        try:
            redis = service.private_redis()
            for number, (label, traffic) in enumerate(CASES.items()):
                name, sizes = f"sizing-{number}", []
                counts = {
                    arm["id"]: {"pulls": 500 + n, "reward_sum": 25 + _RANDOM.randrange(9)}
                    for n, arm in enumerate(traffic.arms or _CATALOGUE[:1000])
                }
                service.put(
                    name, arms=traffic.arms, policy={"type": traffic.policy}, initial_counts=counts
                )
                sent, steps = 0, min(traffic.per_second, 20)
                for length_s in (1, seconds):  # What is stored once is there after the first.
                    started, sent_before = time.monotonic(), sent
                    for step in range(length_s * steps):
                        time.sleep(max(started + step / steps - time.monotonic(), 0))
                        some = range(sent, sent := sent + traffic.per_second // steps)
                        told = service.choose_many(name, list(map(traffic.request, some)))
                        service.reward(told[0], slot="0" if "slots" in told[0] else None)
                    kinds = ("open:*", "key:*", "visits:*", "closing", "catalogue*")
                    held = [
                        key for kind in kinds for key in redis.keys(f"propense:{{{name}}}:{kind}")
                    ]
                    sizes.append(sum(redis.memory_usage(key, samples=0) for key in held))
                each = (sizes[1] - sizes[0]) / (sent - sent_before)
                ruled = by_the_rule(traffic)
                print(f"| {label} | {traffic.per_second:,} | {each:,.0f} | {ruled:,.0f} |")
        finally:
            service.stop()


if __name__ == "__main__":
    typer.run(main)
