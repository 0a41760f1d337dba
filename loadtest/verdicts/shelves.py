"""How often an offline estimate for another ranker holds its true value, on served shelves."""

import sys
import tempfile
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from harness.processes import Service
from harness.traffic import wait_for_rows
from propense import evaluate

_ITEMS, _TASTES, _USERS, _TEMPERATURE = 600, 6, 3_000, 2.0
_RANKER = f"scores:field=signal.passed_over,temperature={_TEMPERATURE},floor=0"


def _rate(user: str, item: str) -> float:
    return 0.4 if int(user) % _TASTES == int(item) % _TASTES else 0.05


def _true_value(rows: pa.Table) -> float:
    """The ranker's expected reward on these visits' candidates, from the log's format alone."""
    values = []
    for row in rows.select(["unit", "arms", "signals"]).to_pylist():
        levels = np.frombuffer(row["signals"].encode(), np.uint8).reshape(-1, len(row["arms"])) - 33
        weights = np.exp(0.5 * (2 ** (levels[8] / 8) - 1) / _TEMPERATURE)
        values.append(np.average([_rate(row["unit"], a) for a in row["arms"]], weights=weights))
    return float(np.mean(values))


def main(runs: int = 100, rows: int = 300) -> None:
    random = Random(0)
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder))
        try:
            items = [{"id": str(n), "features": {"price": n % 50}} for n in range(_ITEMS)]
            service.http.post("/catalogues/c/items", json={"items": items}).raise_for_status()
            settings = {"reward_events": {"buy": 1}, "exclude_after": ["buy"], "floor": 0.3}
            service.put("e", catalogue="c", reward_window_s=10, **settings)
            for run in range(runs):
                users = list(map(str, random.sample(range(_USERS), rows)))
                asked = [
                    {"unit": u, "filter": {"price": {"min": random.randrange(40)}}} for u in users
                ]
                events = [
                    {"unit": user, "name": "buy", "item": told["arm"]}
                    for user, told in zip(users, service.choose_many("e", asked), strict=True)
                    if random.random() < _rate(user, told["arm"])
                ]
                service.http.post("/events", json={"events": events}).raise_for_status()
                print(f"\rlogging {run + 1} of {runs}", end="", file=sys.stderr)
            wait_for_rows(service.logs, "e", runs * rows)
        finally:
            service.stop()
        log = pq.read_table(service.logs / "experiment=e").sort_by("timestamp")
        held, errors = 0, []
        for run in range(runs):
            part = log.slice(run * rows, rows)
            since, until = (
                part["timestamp"][0].as_py(),
                log["timestamp"][(run + 1) * rows : (run + 1) * rows + 1].to_pylist(),
            )
            found = evaluate(
                service.logs, [_RANKER], since=since, until=until[0] if until else None
            ).policies[0]
            held += found.value.low <= (truth := _true_value(part)) <= found.value.high
            errors.append(found.estimates["ips"].value - truth)
            print(f"\rjudging {run + 1} of {runs}", end="", file=sys.stderr)
    error = 2 * np.std(errors) / runs**0.5
    print(f"\n{held} of {runs} intervals held the truth")
    print(f"IPS erred by {np.mean(errors):+.4f} ± {error:.4f}")


if __name__ == "__main__":
    typer.run(main)
