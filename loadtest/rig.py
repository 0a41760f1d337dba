"""Servers on one core, wrk and Redis on the other, and medians of interleaved rounds."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np

from harness.processes import Service

_MOST_STOLEN = 0.05
_ATTEMPTS = 50


@dataclass(frozen=True)
class Result:
    requests: int
    rate: float
    p50_ms: float
    p99_ms: float
    stolen: float  # the share of CPU time that a virtual machine's host withheld

    @property
    def disturbed(self) -> bool:
        return self.stolen > _MOST_STOLEN


def _cpu_ticks() -> np.ndarray:
    """The last is the stolen time."""
    return np.array(Path("/proc/stat").read_text().split()[1:9], dtype=int)


class Rig:
    def __init__(self, folder: Path, seconds: int) -> None:
        cores = sorted(os.sched_getaffinity(0))
        if len(cores) < 2 or not shutil.which("wrk"):
            sys.exit("this needs Linux, two cores and wrk (sudo apt-get install wrk)")
        self.folder = folder
        self._seconds = seconds
        self._server_core = cores[0]
        os.sched_setaffinity(0, {cores[1]})  # inherited by all that is not moved off it

    @contextmanager
    def propense(self, *options: object, **settings: str) -> Iterator[Service]:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        service = Service(folder, "--archive-interval", 30, *options, **settings)
        try:
            for worker in service.children("worker"):
                os.sched_setaffinity(worker, {self._server_core})
            yield service
        finally:
            service.stop()
            shutil.rmtree(folder)

    @contextmanager
    def baseline(self, name: str, redis_url: str = "") -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            process = subprocess.Popen(
                [
                    sys.executable,
                    "-m",
                    "loadtest.baselines",
                    name,
                    str(listener.fileno()),
                    redis_url,
                ],
                pass_fds=[listener.fileno()],
            )
        try:
            os.sched_setaffinity(process.pid, {self._server_core})
            httpx.post(f"{url}/choose", json={"experiment": "warm"}, timeout=60, trust_env=False)
            yield url
        finally:
            process.terminate()
            process.wait()

    def load_baseline(
        self, name: str, bodies: Sequence[object], connections: int = 64, redis_url: str = ""
    ) -> Result:
        """One run against a baseline that is started for it."""
        with self.baseline(name, redis_url) as url:
            return self.load(url, bodies, connections)

    def load(
        self,
        url: str,
        bodies: Sequence[object],
        connections: int = 64,
        rewarded: float = 0,
        path: str = "/choose",
    ) -> Result:
        file = self.folder / f"bodies-{url.rpartition(':')[2]}.jsonl"
        file.write_text("".join(json.dumps(body) + "\n" for body in bodies))
        script = Path(__file__).with_name("visitors.lua")
        wrk = ["wrk", "-t1", f"-c{connections}", f"-d{self._seconds}s", "--timeout", "10s"]
        before = _cpu_ticks()
        output = subprocess.check_output([*wrk, "-s", script, url, "--", file, str(rewarded), path])
        ticks = _cpu_ticks() - before
        measured = json.loads(output.splitlines()[-1])
        if failures := measured.pop("failures"):
            sys.exit(f"{failures} requests to {url} failed, so the rate would mean nothing")
        return Result(**measured, stolen=ticks[-1] / ticks.sum())


def undisturbed(case: Callable[[], Result]) -> Result:
    """Goes by the host's interference alone, never by the rate."""
    for _ in range(_ATTEMPTS):
        if not (result := case()).disturbed:
            return result
        print(f"the host withheld {result.stolen:.0%} of the CPU; again", file=sys.stderr)
    sys.exit("the machine's host is too busy to measure on; try later")


def compare(cases: Mapping[str, Callable[[], Result]], rounds: int, against: str) -> None:
    """Prints a Markdown table. Each round runs every case, so that noise falls on all alike."""
    results: dict[str, list[Result]] = {label: [] for label in cases}
    for round_number in range(1, rounds + 1):
        for label, case in cases.items():
            results[label].append(result := undisturbed(case))
            print(f"round {round_number}/{rounds}: {label}: {result.rate:,.0f}/s", file=sys.stderr)

    print(f"\n| Case | Requests/s | ÷ {against} (range) | p50 ms | p99 ms |\n|---|---|---|---|---|")
    for label, runs in results.items():
        rate, p50, p99 = (
            statistics.median(getattr(run, field) for run in runs)
            for field in ("rate", "p50_ms", "p99_ms")
        )
        ratios = [run.rate / base.rate for run, base in zip(runs, results[against], strict=True)]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {label} | {rate:,.0f} | {ratio} | {p50:.2f} | {p99:.2f} |")
