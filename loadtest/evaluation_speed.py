"""The time and memory of a whole `evaluate-logs` process, beside vw-estimators (`bench` extra)."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from estimators.bandits import cs, ips, snips
from rich.progress import track

from loadtest.simulated_logs import log_table
from propense.log import format
from propense_policies.sampler import draw_each
from tests.support.processes import BIN, environment

ROWS_PER_FILE = 100_000
_ROWS_PER_DISTRIBUTION = 100
CONTEXTS = {
    "no context": ["{}"],
    "180 distinct contexts": [
        json.dumps({"device": device, "age": age})
        for device in ("ios", "android", "web")
        for age in range(18, 78)
    ],
    "every context distinct": [
        json.dumps({"device": "ios", "score": row / ROWS_PER_FILE}) for row in range(ROWS_PER_FILE)
    ],
}


def write_log(folder: Path, rows: int, contexts: list[str]) -> None:
    """Ten arms under a floor of 0.05, with probabilities that change every 100 rows."""
    random, size = np.random.default_rng(0), ROWS_PER_FILE
    folder.mkdir()
    for part in track(range(rows // size), "Writing a log"):
        shares = 0.005 + 0.95 * random.dirichlet(np.ones(10), size // _ROWS_PER_DISTRIBUTION)
        logged = shares.repeat(_ROWS_PER_DISTRIBUTION, axis=0)
        arm = draw_each(logged, random)
        reward = random.random(size) < 0.02 + 0.005 * arm
        times = pa.array(1_800_000_000_000_000 + 100 * (part * size + np.arange(size)))
        tokens = random.bytes(12 * size).hex()
        constants = {"policy": "thompson", "version": 1, "key": None, "arm_features": "{}"}
        constants |= {"policy_parameters": "{}", "floor": 0.05, "reward_low": 0, "reward_high": 1}
        constants |= dict.fromkeys(format.SCHEMA.names[format.SCHEMA.names.index("model") :])
        table = log_table(
            logged,
            arm,
            reward,
            decision_id=[f"headline.{n:016x}{tokens[24 * n : 24 * n + 24]}" for n in range(size)],
            timestamp=times,
            closed_at=times,
            context=pa.array(contexts).take(random.permutation(size) % len(contexts)),
            rewarded=reward,
            **{name: pa.repeat(value, size) for name, value in constants.items()},
        )
        table = table.select(format.SCHEMA.names).cast(format.SCHEMA)
        table = table.replace_schema_metadata({format.FORMAT_KEY: str(format.FORMAT_VERSION)})
        pq.write_table(table, folder / f"part-{part:06d}.parquet", compression="zstd")


def ours(
    paths: list[Path], policy: Sequence[str] = ("always:9",), **settings: str
) -> tuple[float, float]:
    """Rows a second, and peak resident megabytes."""
    started = time.perf_counter()
    command = [BIN / "evaluate-logs", *paths, "--policy", *policy, "--json"]
    peak_kb = 0
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output, env=environment(**settings))
        # getrusage would report this process's own peak, which a child inherits.
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0)
        return json.load(output)["rows"] / seconds, peak_kb / 1024


def theirs(paths: list[Path]) -> float:
    """Rows a second, not counting the time to start or to read the files."""
    table = pq.read_table(paths, columns=["propensity", "reward", "arm"]).to_pydict()
    estimators = ips.Estimator(), snips.Estimator(), cs.Interval()
    started = time.perf_counter()
    for propensity, reward, arm in zip(*table.values(), strict=True):
        for estimator in estimators:
            estimator.add_example(propensity, reward, float(arm == "9"))
    for estimator in estimators:
        estimator.get()
    return len(table["arm"]) / (time.perf_counter() - started)


def main(rows: int = 10_000_000) -> None:
    lines = ["| Log | Rows | Rows/s | ÷ vw-estimators | Peak MB |", "|---|---|---|---|---|"]
    for label, contexts in CONTEXTS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_log(Path(folder) / "log", rows, contexts)
            files = sorted(Path(folder).glob("log/*"))
            reference = theirs(files[:3])
            print(f"vw-estimators: {reference:,.0f} rows/s", file=sys.stderr)
            for some in (files, files[: max(1, len(files) // 10)]):
                rate, memory = ours(some)
                count = f"{len(some) * ROWS_PER_FILE:,}"
                lines.append(
                    f"| {label} | {count} | {rate:,.0f} | {rate / reference:.1f} | {memory:.0f} |"
                )
    print("\n".join(lines))


if __name__ == "__main__":
    typer.run(main)
