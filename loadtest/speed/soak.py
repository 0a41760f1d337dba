"""Half the top rate of realistic traffic: does memory level off, and the archiver keep up?"""

import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pyarrow.dataset as ds
import typer
import uvloop

from harness.processes import REDIS_ROLE
from loadtest.baselines import ARMS, visits
from loadtest.rig import Rig
from loadtest.serving import archive_lag_s
from loadtest.speed.fixed_rate import at_fixed_rate, percentiles

_ROLES = {"Worker": "worker", "Archiver": r"\.archiver", "Learner": "learner", "Redis": REDIS_ROLE}
_WINDOW_S = 60


def resident_mb(pid: int) -> float:
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


def main(minutes: int = 15) -> None:
    bodies = [{"experiment": "headline"} | visit for visit in visits(2000)]
    with tempfile.TemporaryDirectory() as folder:
        rig = Rig(Path(folder), seconds=10)
        with rig.propense("--archive-interval", 2) as service:
            service.put("headline", arms=ARMS, reward_window_s=1)
            rate = round(rig.load(service.url, bodies, rewarded=0.1).rate / 2 / 1.1)
        with rig.propense() as service, ThreadPoolExecutor() as pool:
            service.put("headline", arms=ARMS, reward_window_s=_WINDOW_S)
            # A restarted process has a new id, which would end the run.
            pids = [service.children(role)[0] for role in _ROLES.values()]
            load = pool.submit(
                uvloop.run, at_fixed_rate(service.url, rate, 60 * minutes, 10, bodies)
            )
            print(f"{rate:,} decisions a second. The highest values of each minute:\n")
            print(f"| Minute | {' MB | '.join(_ROLES)} MB | Archive lag s |\n{'|---' * 6}|")
            for minute in range(1, minutes + 1):
                samples = []
                while len(samples) < 30 and not wait([load], timeout=2).done:
                    samples.append([*map(resident_mb, pids), archive_lag_s(service)])
                peaks = (f"{max(column):.0f}" for column in zip(*samples, strict=True))
                print(f"| {minute} | {' | '.join(peaks)} |", flush=True)
            latencies = load.result()
            time.sleep(_WINDOW_S + 30)
            logged = ds.dataset(service.logs).count_rows()
    print(f"\n{len(latencies):,} acknowledged and {logged:,} logged")
    print(f"p50 | p99 | p99.9 in ms: {percentiles(latencies)}")


if __name__ == "__main__":
    typer.run(main)
