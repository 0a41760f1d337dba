"""How soon `auto`'s experiments are fitted, and in how much memory, when the learner is pressed."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

import typer

from harness.processes import Service
from loadtest.baselines import ARMS, visits

app = typer.Typer()


@contextmanager
def _service() -> Iterator[Service]:
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder))
        try:
            yield service
            peaks = ", ".join(f"{_peak_mb(one):.0f}" for one in _learners(service))
            print(f"the learners' peaks of memory, in MB: {peaks}")
        finally:
            service.stop()


def _learners(service: Service) -> list[int]:
    [first] = service.children("learner")
    return [first, *map(int, Path(f"/proc/{first}/task/{first}/children").read_text().split())]


def _peak_mb(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _play(service: Service, requests: list[dict], random: Random) -> None:
    made = service.http.post("/choose/batch", json={"requests": requests}).json()["results"]
    if clicked := [{"decision_id": one["decision_id"]} for one in made if random.random() < 0.3]:
        service.http.post("/reward/batch", json={"requests": clicked}).raise_for_status()


def _has_fit(service: Service, name: str) -> bool:
    return bool(service.get(name)["model"]["examples"])


@app.command()
def many(experiments: int = 200, rate: int = 2_100, seconds: int = 40, batch: int = 50) -> None:
    """Small experiments take turns to get a batch of decisions."""
    random, bodies = Random(0), visits(2000)
    with _service() as service:
        names = [f"small-{number}" for number in range(experiments)]
        for name in names:
            service.put(name, arms=ARMS, policy={"type": "auto"})
        started, first_at, waits_s = time.monotonic(), {}, {}
        for turn in range(seconds * rate // batch):
            name = names[turn % experiments]
            _play(
                service,
                [one | {"experiment": name} for one in random.sample(bodies, batch)],
                random,
            )
            first_at.setdefault(name, time.monotonic())
            # One status at a time, so that looking takes little from the traffic.
            oldest = next((one for one in first_at if one not in waits_s), None)
            if oldest and _has_fit(service, oldest):
                waits_s[oldest] = time.monotonic() - first_at[oldest]
            time.sleep(max(started + turn * batch / rate - time.monotonic(), 0))
        print(f"{seconds * rate / (time.monotonic() - started):,.0f} decisions a second")
        print(f"{len(waits_s)} had a fit, within {max(waits_s.values()):.1f} s")
        listed = service.http.get("/experiments").json()["experiments"]
        print(f"{sum('model_stale' in str(one['trouble']) for one in listed)} are stale")


@app.command()
def wide(decisions: int = 200, fields: int = 1_000) -> None:
    """One experiment has all the fields that are allowed, and a small one starts beside it."""
    random = Random(0)

    def numbers() -> dict[str, float]:
        return {f"f{number}": round(random.random(), 3) for number in range(fields)}

    with _service() as service:
        arms = [{"id": f"arm-{number}", "features": numbers()} for number in range(30)]
        service.put("wide", arms=arms, policy={"type": "auto"})
        service.put("small", arms=ARMS, policy={"type": "auto"})
        for _ in range(decisions // 10):
            units = ["erased", *["kept"] * 9]
            some = [{"experiment": "wide", "unit": one, "context": numbers()} for one in units]
            _play(service, some, random)
        started = time.monotonic()
        _play(service, [{"experiment": "small"} | one for one in visits(200)], random)
        status = service.http.delete("/units/erased").status_code
        print(f"{time.monotonic() - started:.1f} s: erasure answered {status}")
        for name in ("small", "wide"):
            while not _has_fit(service, name):
                time.sleep(0.1)
            print(f"{time.monotonic() - started:.1f} s: {name} has a fit")
        time.sleep(40)  # for the searches that follow


if __name__ == "__main__":
    app()
