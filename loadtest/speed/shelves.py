"""Shelves of five from a large catalogue: what loading costs, and a worker's rate and memory."""

import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from harness.processes import BIN, Service, eventually
from harness.traffic import Connection
from loadtest.rig import Rig, compare

_CATEGORIES, _EVENTS_PER_USER, _VISITORS = 20, 25, 5_000


def _write_files(folder: Path, items: int, events: int) -> None:
    """Each user keeps to a stretch of the catalogue, and to what is popular."""
    random = np.random.default_rng(0)
    columns = {
        "id": [f"sku-{n}" for n in range(items)],
        "category": [f"category-{n % _CATEGORIES}" for n in range(items)],
        "brand": [f"brand-{n}" for n in random.integers(2_000, size=items)],
        "price": random.lognormal(3, 1, items).round(2),
    }
    pq.write_table(pa.table(columns), folder / "items.parquet")
    users = np.arange(events) // _EVENTS_PER_USER
    near = random.integers(items, size=users[-1] + 1)[users] + random.geometric(0.01, events)
    places = np.where(random.random(events) < 0.5, near, items ** random.random(events))
    columns = {
        "unit": [f"user-{n}" for n in users],
        "name": ["purchase"] * events,
        "item": [f"sku-{n}" for n in places.astype(int) % items],
        "time": (np.datetime64("now", "s") - random.integers(86_400 * 30, size=events)),
    }
    pq.write_table(pa.table(columns), folder / "events.parquet")


@contextmanager
def _watching(service: Service, what: str) -> Iterator[None]:
    """Prints how long another experiment's requests took meanwhile."""
    waits_ms, done, started = [], threading.Event(), time.monotonic()

    def ask() -> None:
        with closing(Connection(service.url)) as connection:
            while not done.wait(0.02):
                asked = time.monotonic()
                connection.post("/choose", {"experiment": "other"})
                waits_ms.append(1_000 * (time.monotonic() - asked))

    (thread := threading.Thread(target=ask)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    print(
        f"{what}: {time.monotonic() - started:.0f} s; other requests took "
        f"{np.quantile(waits_ms, 0.99):.0f} ms at p99, and {max(waits_ms):.0f} ms at most",
        flush=True,
    )


def _peak_mb(process: int) -> int:
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) >> 10


def _p99_ms(service: Service, bodies: list[dict], rate: float, seconds: int) -> float:
    """Each wait counts from when its request was due."""
    waits, started, count = [], time.monotonic(), int(rate * seconds)

    def send(first: int) -> None:
        with closing(Connection(service.url)) as connection:
            for number in range(first, count, 16):
                time.sleep(max((due := started + number / rate) - time.monotonic(), 0))
                assert connection.post("/choose", bodies[number % len(bodies)])[0] == 200
                waits.append(time.monotonic() - due)

    for thread in (threads := [threading.Thread(target=send, args=[n]) for n in range(16)]):
        thread.start()
    for thread in threads:
        thread.join()
    return 1_000 * float(np.quantile(waits, 0.99))


def main(items: int = 100_000, events: int = 1_000_000, seconds: int = 4, rounds: int = 3) -> None:
    def propense(*arguments: object) -> None:
        subprocess.run([BIN / "propense", *arguments, "--url", service.url], check=True)

    def has_learned() -> bool:
        found = service.http.post("/preview", json=bodies[0]).json()["slots"][0]["arms"]
        return any("neighbours" in one["found_by"] for one in found)

    bodies = [
        {"experiment": "e", "unit": f"user-{n}", "slots": 5}
        | {"filter": {"category": f"category-{n % _CATEGORIES}"}}
        for n in range(min(_VISITORS, events // _EVENTS_PER_USER))
    ]
    with tempfile.TemporaryDirectory() as folder:
        _write_files(Path(folder), items, events)
        rig = Rig(Path(folder), seconds)
        with rig.propense() as service:
            service.put("other", arms=["a", "b"])
            with _watching(service, f"loading {items:,} items"):
                propense("catalogue", "load", "c", f"{folder}/items.parquet")
            with _watching(service, f"loading {events:,} events"):
                propense("events", "load", f"{folder}/events.parquet")
            with _watching(service, "learning the retrievers"):
                names = {"reward_events": {"purchase": 1}, "exclude_after": ["purchase"]}
                service.put("e", catalogue="c", **names)
                eventually(has_learned, within=900)
            shelves = partial(rig.load, service.url, bodies, connections=32)
            empty = partial(rig.load_baseline, "empty_fastapi", [{"experiment": "e"}])
            compare({"empty FastAPI": empty, "shelves": shelves}, rounds, against="empty FastAPI")
            half = shelves().rate / 2
            print(
                f"at {half:,.0f} a second, p99 is {_p99_ms(service, bodies, half, seconds):.1f} ms"
            )
            for role in ("worker", "learner"):
                print(f"the {role}'s peak: {max(map(_peak_mb, service.children(role))):,} MB")


if __name__ == "__main__":
    typer.run(main)
