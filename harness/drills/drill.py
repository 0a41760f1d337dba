"""Two replicas and two archivers under traffic, while one fault follows another."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from random import Random

from harness.drills.filling import fill
from harness.drills.ledger import Ledger, logged_events
from harness.drills.stores import CLOCK_STEP_S, STORES, Faults
from harness.drills.visitors import MOVE_AFTER_S, visitors
from harness.processes import BIN, Service, eventually
from propense.store.archiving.closed import LEASE_US

# Visitors ask these for slots and for units, defer half, and send several rewards.
_PAGES = {"reward_aggregation": "sum", "reward_range": [0, 4], "sticky_s": 86_400}
# Visitors to this log in, and their purchases and refunds come as events, in any order.
_EVENTS = {
    "reward_events": {"purchase": 1, "refund": -1},
    "reward_aggregation": "sum",
    "reward_range": [0, 4],
    "history": True,
}
_NEVER_LONG_DOWN = ("sentinel", "failover", "full")
# On three shards, these names fall on all three.
EXPERIMENTS = {
    "headline": {"policy": {"type": "thompson"}},
    "offer": {"policy": {"type": "linucb"}},
    "layout": {"policy": {"type": "ucb"}},
    "banner": {"policy": {"type": "auto"}},
    "home": {"policy": {"type": "thompson"}, **_PAGES},
    "basket": {"policy": {"type": "auto"}, **_PAGES},
    "paywall": {"policy": {"type": "linucb"}, **_EVENTS},
}


@dataclass(frozen=True)
class Plan:
    store: str
    operations: int
    faults: int
    only: str = ""  # a pattern for the faults' names
    wait_replicas: str = "auto"
    window_s: float = 10
    pause_s: float = 2
    visitors: int = 128
    batch_senders: int = 12  # of the visitors


@dataclass(frozen=True)
class Outcome:
    ledger: Ledger
    faults: Counter[str]
    reports: list[dict]
    discrepancies: Counter[str]


class Processes:
    def __init__(self, stack: ExitStack, folder: Path, url: str, wait_replicas: str) -> None:
        self._random = Random(0)
        self.services = []
        for number in range(2):
            options = ["--redis-url", url, "--wait-replicas", wait_replicas]
            self.services.append(Service(folder / f"replica-{number}", *options))
            stack.callback(self.services[-1].stop)
        self._output = stack.enter_context((folder / "archivers.txt").open("w"))
        self._archive = [BIN / "propense", "archive", "--redis-url", url, "--logs", folder / "logs"]
        self._archive += ["--archive-interval", "1", "--move-after", str(MOVE_AFTER_S)]
        self._archivers = [self._start_archiver() for _ in range(2)]
        stack.callback(lambda: [(one.kill(), one.wait()) for one in self._archivers])

    def _start_archiver(self) -> subprocess.Popen:
        return subprocess.Popen(self._archive, stderr=self._output)

    def check_archivers(self) -> None:
        if any(one.poll() is not None for one in self._archivers):
            output = Path(self._output.name).read_text()[-3000:]
            raise AssertionError(f"an archiver ended by itself:\n{output}")

    def faults(self) -> Faults:
        return {
            "kill a worker": lambda: self._kill("worker"),
            "kill a learner": lambda: self._kill("learner"),
            "kill an archiver": self._kill_archiver,
            "pause an archiver past its lease": self._pause_archiver,
        }

    def _kill(self, role: str) -> None:
        service = self._random.choice(self.services)
        os.kill(eventually(lambda: service.children(role))[0], signal.SIGKILL)

    def _busy_archiver(self) -> subprocess.Popen:
        """One that is running rather than asleep, if that can be told."""
        for _ in range(2000):
            for archiver in self._archivers:
                with suppress(OSError):
                    if ") R " in Path(f"/proc/{archiver.pid}/stat").read_text():
                        return archiver
            time.sleep(0.001)
        return self._archivers[0]

    def _kill_archiver(self) -> None:
        archiver = self._busy_archiver()
        archiver.kill()
        archiver.wait()
        self._archivers[self._archivers.index(archiver)] = self._start_archiver()

    def _pause_archiver(self) -> None:
        archiver = self._busy_archiver()
        archiver.send_signal(signal.SIGSTOP)
        threading.Timer(LEASE_US / 1e6 + 2, archiver.send_signal, [signal.SIGCONT]).start()


def run_drill(plan: Plan, folder: Path) -> Outcome:
    with ExitStack() as stack:
        url, faults = STORES[plan.store](stack, folder, list(EXPERIMENTS))
        processes = Processes(stack, folder, url, plan.wait_replicas)
        service, done = processes.services[0], Counter()
        for name, settings in EXPERIMENTS.items():
            service.put(name, arms=["a", "b", "c"], **settings, reward_window_s=plan.window_s)
        urls = [one.url for one in processes.services]
        # A step of Redis's clock shortens or lengthens the windows that are open.
        step_s = CLOCK_STEP_S if plan.store == "managed" else 0
        crowd = plan.batch_senders, plan.visitors
        with visitors(urls, EXPERIMENTS, plan.window_s - step_s, *crowd) as ledger:
            if plan.store == "full":
                faults = {"fill Redis": partial(fill, service, url, ledger)}
            faults |= processes.faults()
            turns = cycle(one for one in faults.items() if re.search(plan.only, one[0]))
            while True:
                # Each fault meets traffic, and the service has to resume by itself after it.
                time.sleep(plan.pause_s)
                reached = ledger.acknowledged
                eventually(lambda reached=reached: ledger.acknowledged > reached + 200, within=60)
                processes.check_archivers()
                if done.total() >= plan.faults and reached >= plan.operations:
                    break
                name, fault = next(turns)
                print(f"{reached:,} acknowledged; {done.total() + 1}: {name}", file=sys.stderr)
                fault()
                done[name] += 1
        time.sleep(plan.window_s + 1 + step_s)
        eventually(lambda: _drained(service), within=180)
        eventually(lambda: len(logged_events(folder / "logs")) >= len(ledger.events), within=60)
        processes.check_archivers()
        reports = [service.get(name) for name in EXPERIMENTS]
    found = ledger.discrepancies(folder / "logs", reports)
    if not any((folder / "logs" / "_open").rglob("*.parquet")):
        found["drills in which no decision was moved"] = 1
    if plan.store in _NEVER_LONG_DOWN and ledger.too_late:
        found["rewards of open decisions that could not be sent in time"] = ledger.too_late
    return Outcome(ledger, done, reports, found)


def _drained(service: Service) -> bool:
    pattern = r"^propense_(?:archive_lag_seconds|learner_backlog)\S* (\S+)"
    waiting = re.findall(pattern, service.http.get("/metrics").text, re.MULTILINE)
    contextual = [
        one for one in EXPERIMENTS.values() if one["policy"]["type"] in ("linucb", "auto")
    ]
    return len(waiting) == len(EXPERIMENTS) + len(contextual) and not any(map(float, waiting))
