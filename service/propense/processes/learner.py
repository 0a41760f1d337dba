"""The learner, as a child of `propense serve`. While it is busy, it has others on spare cores."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any

from propense.jobs.chores import Chores
from propense.jobs.crediting import Crediting, credit_until
from propense.jobs.learner import Learner, learn_until
from propense.jobs.retrievers import RetrieverLearning, learn_retrievers_until
from propense.processes.child import settings_from_supervisor, spawn, stop_event
from propense.store.redis.link import Link

_MOST_LEARNERS = 8
_STARTING_S = 10


class _Assistants:
    """Further learners. Each ends with this one, or once it has long had nothing to teach."""

    def __init__(self, settings: Mapping[str, object]) -> None:
        self._settings = {**settings, "is_assistant": True}
        self._running: list[subprocess.Popen[bytes]] = []
        self._next_at = 0.0

    def add_one(self) -> None:
        self._running = [one for one in self._running if one.poll() is None]
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        if 1 + len(self._running) < min(cores, _MOST_LEARNERS) and time.monotonic() > self._next_at:
            self._running.append(spawn("learner", self._settings))
            self._next_at = time.monotonic() + _STARTING_S


async def learn(settings: Mapping[str, Any]) -> None:
    stop, retain_days = stop_event(), settings["retain_days"]
    async with Link(settings["redis_url"], settings["wait_replicas"]) as link:
        if settings.get("is_assistant"):
            await learn_until(stop, Learner(link, retain_days), None)
        else:
            os.nice(5)  # Where they share a core, requests and Redis come first.
            learner = Learner(link, retain_days, _Assistants(settings).add_one)
            chores = Chores(link, bool(retain_days), settings["is_private"])
            crediting = credit_until(stop, Crediting(link, retain_days))
            retrieving = learn_retrievers_until(stop, RetrieverLearning(link, retain_days))
            await asyncio.gather(learn_until(stop, learner, chores), crediting, retrieving)


if __name__ == "__main__":
    sys.setswitchinterval(0.001)  # After each call to Redis, the loop waits this long for a fit.
    asyncio.run(learn(settings_from_supervisor()))
