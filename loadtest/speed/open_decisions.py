"""The memory that Redis takes for an open decision, before and after it has been moved."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random
from subprocess import Popen
from typing import Annotated

import typer

from harness.processes import BIN, RedisServer, Service, eventually
from loadtest.baselines import contexts
from propense.store import keys

_BATCH, _AT_A_TIME, _REWARDED = 1000, 250_000, 0.05
_CONTEXTS = contexts(1000)
_CONFIG = {
    "arms": ["monthly", "yearly", "half", "trial"],
    "reward_window_s": 90 * 86_400,
    "reward_aggregation": "sum",
    "reward_range": [0, 500],
}
CASES = {
    "context": lambda number: {},
    "unit": lambda number: {"unit": f"user-{number}"},
    "key": lambda number: {"key": f"visit-{number}"},
    "both": lambda number: {"unit": f"user-{number}", "key": f"visit-{number}"},
}


def measure(case: str, count: int, folder: Path) -> tuple[float, float, float]:
    """The bytes for each decision in Redis while it is whole and once it is moved, and on disk."""
    with ExitStack() as stack:
        stack.callback((server := RedisServer(folder / "redis")).kill)
        stack.callback((service := Service(folder, "--redis-url", server.url)).stop)
        redis, random = server.client, Random(0)
        service.put("e", **_CONFIG)

        def used() -> int:
            return redis.info("memory")["used_memory"] - redis.info("memory")["mem_clients_normal"]

        options = "--redis-url", server.url, "--logs", folder / "logs", "--archive-interval", "1"
        empty, whole, archiver = used(), None, None
        for start in range(0, count, _BATCH):
            numbers = range(start, start + _BATCH)
            visits = [{"context": _CONTEXTS[n % 1000], **CASES[case](n)} for n in numbers]
            bought = random.sample(service.choose_many("e", visits), round(_REWARDED * _BATCH))
            rewards = [{"decision_id": one["decision_id"], "reward": 39.9} for one in bought]
            service.http.post("/reward/batch", json={"requests": rewards}).raise_for_status()
            if (done := numbers.stop) % _AT_A_TIME == 0 or done == count:
                if archiver is None:
                    whole = (used() - empty) / done
                    archiver = Popen([BIN / "propense", "archive", *options, "--move-after", "1"])
                    stack.callback(archiver.wait)
                    stack.callback(archiver.terminate)
                most = 0 if done == count else 30  # seconds of traffic that are yet to be moved
                eventually(lambda most=most: redis.zcard(keys.unmoved("e")) <= most, within=600)
                print(f"{case}: {done:,} of {count:,}", file=sys.stderr)
        on_disk = sum(file.stat().st_size for file in (folder / "logs").rglob("*.parquet"))
        return whole, (used() - empty) / count, on_disk / count


def main(
    cases: Annotated[list[str] | None, typer.Argument()] = None, decisions: int = 1_000_000
) -> None:
    """Each decision has a context of ten fields, and any new unit or key. One in 20 is rewarded."""
    print("| With | Whole | Moved | On disk |\n|---|---|---|---|")
    for case in cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            sizes = measure(case, decisions, Path(folder))
        print(f"| {case} | {' | '.join(f'{one:.0f}' for one in sizes)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
