"""How long the largest requests that are accepted hold up another experiment on the same worker."""

import json
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from random import Random

import typer

from harness.processes import Service
from harness.traffic import Connection
from loadtest.baselines import ARMS, contexts
from loadtest.rig import Rig
from loadtest.speed.trained_models import model_file
from propense.domain import limits

POLICIES = ("thompson", "linucb", "auto")


def candidates(count: int, fields: int) -> list[dict]:
    return [{"id": f"item-{n}", "features": one} for n, one in enumerate(contexts(count, fields))]


def cases() -> dict[str, tuple[str, str, dict]]:
    """Each with its method, its path and its body, in which NAME is the experiment."""
    arms, ids = candidates(limits.ARMS, 18), [f"item-{n}" for n in range(limits.ARMS)]
    choose = {"experiment": "NAME", "context": contexts(1)[0]}
    actions = [{"id": arm["id"], "features": [arm["features"]]} for arm in arms]

    def excluding(slots: int, among: int) -> list[dict]:
        return [
            {"exclude": Random(n).sample(ids[:among], min(100, among // 4))} for n in range(slots)
        ]

    bodies = {
        "5,000 candidates with features": {"arms": arms},
        "the same, in 50 slots": {"arms": arms, "slots": 50},
        "5,000 ids, in 50 slots with exclusions": {"arms": ids, "slots": excluding(50, 5000)},
        "the worker's own: 5,000 ids in 3 slots": {"arms": ids, "slots": 3},
        "the worker's own: 60 ids in 25 slots with exclusions": {
            "arms": ids[:60],
            "slots": excluding(25, 60),
        },
        "the worker's own: 300 with features, in 50 slots": {
            "arms": candidates(300, 10),
            "slots": 50,
        },
    }
    batch = {"requests": [choose | {"arms": ids[:150]}] * limits.BATCH}
    return {label: ("POST", "/choose", choose | body) for label, body in bodies.items()} | {
        "a batch of 1,000": ("POST", "/choose/batch", batch),
        "a rank of 5,000 actions": (
            "POST",
            "/loops/NAME/personalizer/v1.0/rank",
            {"actions": actions},
        ),
        "a configuration of 5,000 arms": ("PATCH", "/experiments/NAME", {"arms": arms}),
    }


def beside_others(service: Service, call: Callable[[], object]) -> tuple[float, float]:
    """In milliseconds: the call's time, and the longest that another experiment waited."""
    done, waits = threading.Event(), [0.0]

    def probe() -> None:
        with closing(Connection(service.url)) as connection:
            while not done.wait(0.002):
                started = time.perf_counter()
                assert connection.post("/choose", {"experiment": "other"})[0] == 200
                waits.append(time.perf_counter() - started)

    with ThreadPoolExecutor() as pool:
        probing, started = pool.submit(probe), time.perf_counter()
        try:
            call()
            took = time.perf_counter() - started
            time.sleep(0.05)
        finally:
            done.set()
        probing.result()
    return 1000 * took, 1000 * max(waits)


def main(
    rounds: int = 3, experiments: int = 2000, most_items: int = 900_000, only: str = ""
) -> None:
    """Each case runs under three policies. With 0 experiments, no replies are timed.

    --only is a pattern for the names of the cases that are not models.
    """

    def send(method: str, path: str, body: str | bytes = "") -> None:
        reply = service.http.request(method, path, content=body)
        assert reply.is_success, reply.text[:300]

    def serve(file: bytes, name: str) -> None:
        # In parts, or this process would hold up its own timing of the others.
        parts = (file[at : at + 2**18] for at in range(0, len(file), 2**18))
        service.http.put("/models/large", content=parts).raise_for_status()
        service.put(name, policy={"type": "model", "name": "large"})
        service.choose(name)
        send("DELETE", f"/experiments/{name}")

    def report(label: str, size: int, runs: list[tuple[float, float]]) -> None:
        took, waits = zip(*runs, strict=True)
        figures = (
            f"{statistics.median(took):,.0f} | {statistics.median(waits):.0f} | {max(waits):.0f}"
        )
        print(f"| {label} | {size / 1000:,.0f} | {figures} |", flush=True)

    print(
        "| Request | kB | Its ms | Others' longest wait, ms: median | most |\n" + "|---" * 5 + "|"
    )
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), 1).propense() as service:
        service.put("other", arms=ARMS)
        for policy in POLICIES:
            service.put(policy, policy={"type": policy})
        for label, (method, path, body) in cases().items():
            if not re.search(only, label):
                continue
            text, runs = json.dumps(body, separators=(",", ":")), []
            for policy in POLICIES * rounds:
                named = (one.replace("NAME", policy) for one in (path, text))
                runs.append(beside_others(service, partial(send, method, *named)))
            report(label, len(text), runs)
        for items in (10_000, 100_000, most_items):
            file = model_file(items)
            runs = [
                beside_others(service, partial(serve, file, f"m{items}-{n}")) for n in range(rounds)
            ]
            report(f"uploading and first serving a model of {items:,} items", len(file), runs)
        if experiments:
            for policy in POLICIES:
                service.http.delete(f"/experiments/{policy}")
            for number in range(experiments):
                service.put(f"e{number}", arms=ARMS)
                service.choose(f"e{number}")
            pages = {
                f"the list of {experiments:,} experiments": "/experiments",
                "their metrics": "/metrics",
                "the audit trail": "/audit?limit=1000",
                "the OpenAPI document": "/openapi.json",
            }
            for label, path in pages.items():
                reading = partial(send, "GET", path)
                report(label, 0, [beside_others(service, reading) for _ in range(3 * rounds)])


if __name__ == "__main__":
    typer.run(main)
