"""The time and memory of a whole `evaluate-logs` process, beside vw-estimators (`bench` extra)."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from estimators.bandits import cs, ips, snips
from pydantic_core import to_json
from rich.progress import track

from harness.processes import BIN, environment
from harness.simulated_logs import log_table
from propense.domain.decision import Decision, Offer, Outcome, make_token
from propense.log import format
from propense.log.storage.locations import locate
from propense.log.write.writer import LogWriter
from propense_policies.arrays import normalised
from propense_policies.sampler import draw_each, with_floor

ROWS_PER_FILE = 100_000
CANDIDATES = 1_000
_ROWS_PER_DISTRIBUTION = 100
_ROWS_PER_WIDE_FILE = 2_000
_START_US = 1_800_000_000_000_000


class Candidates(NamedTuple):
    """Where each row's candidates come from."""

    catalogue: int  # items, of which a row has all, or else its own random choice
    have_features: bool


def visitors(count: int, random: np.random.Generator) -> list[str]:
    """Contexts of ten fields, no two alike."""
    sizes = {"device": 3, "country": 30, "referrer": 8, "plan": 4}
    fields = {
        **{
            name: [f"{name}-{n}" for n in random.integers(size, size=count)]
            for name, size in sizes.items()
        },
        "returning": (random.random(count) < 0.4).tolist(),
        "age": random.integers(18, 78, count).tolist(),
        "hour": random.integers(24, size=count).tolist(),
        "visits": random.geometric(0.1, count).tolist(),
        "spend": random.lognormal(3, 1, count).round(2).tolist(),
        "score": random.random(count).round(6).tolist(),
    }
    rows = zip(*fields.values(), strict=True)
    return [to_json(dict(zip(fields, row, strict=True))).decode() for row in rows]


WIDE_LOGS = {
    "the same arms, with features": Candidates(CANDIDATES, True),
    "its own of 20,000": Candidates(20_000, False),
    "its own of 20,000, with features": Candidates(20_000, True),
}
WIDE_TARGETS = (
    "uniform",
    "always:item-9",
    "thompson",
    "linucb",
    "python:loadtest.speed.function_target:cheapest_first",
)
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
    "every context distinct, ten fields": visitors(ROWS_PER_FILE, np.random.default_rng(0)),
}


def write_log(
    folder: Path, rows: int, contexts: list[str], version: int = format.FORMAT_VERSION
) -> None:
    """Ten arms under a floor of 0.05, with probabilities that change every 100 rows."""
    random, size = np.random.default_rng(0), ROWS_PER_FILE
    folder.mkdir()
    for part in track(range(rows // size), "Writing a log"):
        shares = 0.005 + 0.95 * random.dirichlet(np.ones(10), size // _ROWS_PER_DISTRIBUTION)
        logged = shares.repeat(_ROWS_PER_DISTRIBUTION, axis=0)
        arm = draw_each(logged, random)
        reward = random.random(size) < 0.02 + 0.005 * arm
        times = pa.array(_START_US + 100 * (part * size + np.arange(size)))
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
        table = table.replace_schema_metadata({format.FORMAT_KEY: str(version)})
        pq.write_table(table, folder / f"part-{part:06d}.parquet", compression="zstd")


def write_wide_log(folder: Path, rows: int, candidates: Candidates) -> None:
    """A thousand candidates a row, with probabilities that differ by row, through the archiver."""
    random, size = np.random.default_rng(0), min(rows, _ROWS_PER_WIDE_FILE)
    ids = np.array([f"item-{n}" for n in range(candidates.catalogue)], object)
    prices = random.lognormal(3, 0.5, len(ids)).round(2).tolist()
    appeal = random.random(len(ids)).tolist()
    features = {
        arm: {"category": f"category-{n % 12}", "price": price, "rating": round(5 * liked, 1)}
        for n, (arm, price, liked) in enumerate(zip(ids, prices, appeal, strict=True))
    }

    def offer(arms: list[str]) -> Offer:
        described = {arm: features[arm] for arm in arms if candidates.have_features}
        return Offer(arms, to_json(described), "squarecb", b"{}", 0.05)

    writer = LogWriter(locate(folder), "feed", "0")
    for part in track(range(rows // size), "Writing a log"):
        sets = [np.arange(CANDIDATES)]
        if len(ids) > CANDIDATES:
            sets = [random.choice(len(ids), CANDIDATES, replace=False) for _ in range(size)]
        offers = {b"%d" % n: offer(ids[items].tolist()) for n, items in enumerate(sets)}
        logged = with_floor(normalised(random.exponential(size=(size, CANDIDATES))), 0.05)
        decisions, outcomes, contexts = [], [], visitors(size, random)
        for row, place in enumerate(draw_each(logged, random)):
            item, time_us = sets[row % len(sets)][place], _START_US + 100 * (part * size + row)
            decisions.append(
                Decision(
                    experiment="feed",
                    token=make_token(time_us, random.bytes(12)),
                    version=1,
                    propensity=logged[row, place],
                    reward_low=0,
                    reward_high=1,
                    default_reward=0,
                    window_us=0,
                    arm=ids[item],
                    offer=b"%d" % (row % len(sets)),
                    probabilities=logged[row].tobytes(),
                    context=contexts[row].encode(),
                )
            )
            outcomes.append(Outcome(float(random.random() < 0.1 * appeal[item])))
        for staged in writer.stage(format.to_table(decisions, outcomes, offers), time_us):
            staged.publish()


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


def long_logs(rows: int) -> str:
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
    return "\n".join(lines)


def wide_logs(rows: int) -> str:
    lines = ["| A row's candidates | Target | Rows/s | Peak MB |", "|---|---|---|---|"]
    for label, candidates in WIDE_LOGS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_wide_log(Path(folder), rows, candidates)
            for target in WIDE_TARGETS:
                rate, memory = ours([Path(folder)], [target])
                lines.append(f"| {label} | `{target}` | {rate:,.0f} | {memory:.0f} |")
    return "\n".join(lines)


def main(rows: int = 10_000_000, wide_rows: int = 50_000) -> None:
    """Times logs of ten arms, and logs of a thousand candidates a row. A count of 0 skips them."""
    if rows:
        print(long_logs(rows), end="\n\n")
    if wide_rows:
        print(wide_logs(wide_rows))


if __name__ == "__main__":
    typer.run(main)
