"""Two-stage /choose at two sizes of catalogue, and its effect on another experiment."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import typer

from harness.models import random_model
from harness.traffic import Connection
from loadtest.rig import Result, Rig, compare
from propense_policies.trained.model import dump_model

VISITS = [{"experiment": "shop", "context": {"user": f"u{n}", "age": 20 + n}} for n in range(50)]


def model_file(items: int) -> bytes:
    """An untrained model of the default size."""
    return dump_model(random_model(items, set_size=30, width=32, spread=0.2))


def main(seconds: int = 4, rounds: int = 3) -> None:
    bystander_ms: list[float] = []

    def propense(items: int, connections: int, with_bystander: bool = False) -> Result:
        with rig.propense() as service, ThreadPoolExecutor() as pool:
            service.http.put("/models/shop", content=model_file(items)).raise_for_status()
            service.put("shop", policy={"type": "model", "name": "shop"})
            service.put("headline", arms=["a", "b"])
            service.choose("shop")
            load = pool.submit(rig.load, service.url, VISITS, connections)
            bystander, waits_ms = Connection(service.url), []
            while with_bystander and not load.done():
                started = time.perf_counter()
                bystander.post("/choose", {"experiment": "headline"})
                waits_ms.append(1000 * (time.perf_counter() - started))
                time.sleep(0.02)
            if not load.result().disturbed:
                bystander_ms.extend(waits_ms)
            return load.result()

    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds)
        cases = {
            "empty FastAPI": partial(rig.load_baseline, "empty_fastapi", VISITS),
            "1,000 items": partial(propense, 1000, 64),
            "10,000 items": partial(propense, 10_000, 64, with_bystander=True),
            "1,000 items, one connection": partial(propense, 1000, 1),
            "10,000 items, one connection": partial(propense, 10_000, 1),
        }
        compare(cases, rounds, against="empty FastAPI")
    p50, p99 = (statistics.quantiles(bystander_ms, n=100)[index] for index in (49, 98))
    print(f"\nAnother experiment during the 10,000-item load: p50 {p50:.1f} ms, p99 {p99:.1f} ms")


if __name__ == "__main__":
    typer.run(main)
