"""The traffic that an arm gets from a real service when its rewards are only slower."""

import heapq
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import numpy as np
import typer

from harness.processes import Service

_RATE, _DELAYS_S = 0.3, {"quick": 0.3, "slow": 8.0}
_STEP_S, _AT_A_STEP = 0.2, 8


def main(policy: list[str], runs: int = 30, seconds: int = 120) -> None:
    """For each policy, the slow arm's share of the last half, over experiments that run at once."""
    random, due, plays = Random(0), [], Counter()
    names = [f"{one}-{run}" for one in policy for run in range(runs)]
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder))
        try:
            for name in names:
                service.put(name, arms=list(_DELAYS_S), policy={"type": name.rpartition("-")[0]})
            started = time.monotonic()
            with typer.progressbar(range(round(seconds / _STEP_S)), file=sys.stderr) as steps:
                for step in steps:
                    time.sleep(max(started + step * _STEP_S - time.monotonic(), 0))
                    requests = [{"experiment": name} for name in names for _ in range(_AT_A_STEP)]
                    for told in service.choose_many("", requests):
                        plays[told["experiment"], told["arm"]] += step * _STEP_S > seconds / 2
                        if random.random() < _RATE:
                            delay_s = _DELAYS_S[told["arm"]] * random.uniform(0.8, 1.2)
                            heapq.heappush(due, (time.monotonic() + delay_s, told["decision_id"]))
                    rewards = []
                    while due and due[0][0] <= time.monotonic() and len(rewards) < 1000:
                        rewards.append({"decision_id": heapq.heappop(due)[1]})
                    service.http.post("/reward/batch", json={"requests": rewards})
        finally:
            service.stop()
    print("| Policy | The slow arm's share | Its standard error |\n|---|---|---|")
    for one in policy:
        own = [name for name in names if name.rpartition("-")[0] == one]
        shares = [plays[n, "slow"] / (plays[n, "slow"] + plays[n, "quick"]) for n in own]
        print(f"| `{one}` | {np.mean(shares):.0%} | {np.std(shares) / runs**0.5:.0%} |")


if __name__ == "__main__":
    typer.run(main)
