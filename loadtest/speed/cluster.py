"""A long log evaluated in one process, on a local Dask cluster, and on one that loses a worker."""

import re
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil
import typer

from loadtest.speed.evaluation import CONTEXTS, write_log
from propense import Evaluation, evaluate
from propense.cli.terminal import progress
from propense.evaluation.cluster import local_cluster

_KILLED_AT = 0.5  # of the progress


def timed(
    label: str, log: Path, cluster: Any = None, kills: bool = False
) -> tuple[Evaluation, float]:
    killed = threading.Event()
    with progress(label) as show:

        def watch(done: float) -> None:
            show(done)
            if kills and done >= _KILLED_AT and not killed.is_set():
                killed.set()
                psutil.Process(cluster.workers[0].pid).kill()

        started, address = time.perf_counter(), cluster and cluster.scheduler_address
        result = evaluate(log, "always:9", scheduler=address, progress=watch)
    assert killed.is_set() == kills
    return result, time.perf_counter() - started


def peak_megabytes(pid: int | str) -> str:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return f"{int(kilobytes) / 1024:.0f}"


def main(rows: int = 100_000_000, workers: int = 2, log: Path | None = None) -> None:
    """The log is written to a temporary folder, or to --log if that does not exist yet."""
    with tempfile.TemporaryDirectory() as folder:
        if not (log := log or Path(folder) / "log").exists():
            write_log(log, rows, CONTEXTS["180 distinct contexts"])
        runs = {}
        for label, kills in ((f"{workers} workers", False), ("one of them killed", True)):
            with local_cluster(workers) as cluster:
                run = timed(label, log, cluster, kills)
                runs[label] = *run, [peak_megabytes(one.pid) for one in cluster.workers.values()]
        with local_cluster(1) as cluster:
            runs["1 worker"] = (
                *timed("1 worker", log, cluster),
                [peak_megabytes(cluster.workers[0].pid)],
            )
        runs["one process"] = *timed("one process", log), [peak_megabytes("self")]
    print(
        "| Run | Seconds | Speed-up | Peak MB | Rows | IPS | Lift | Verdict |\n" + "|---" * 8 + "|"
    )
    for label, (result, seconds, peaks) in runs.items():
        [policy], speed_up = result.policies, runs["one process"][1] / seconds
        print(
            f"| {label} | {seconds:.0f} | {speed_up:.2f} | {', '.join(peaks)} | {result.rows:,} | "
            f"{policy.estimates['ips'].value:.14f} | "
            f"{policy.lift.low:.6f} to {policy.lift.high:.6f} | {policy.verdict} |"
        )


if __name__ == "__main__":
    typer.run(main)
