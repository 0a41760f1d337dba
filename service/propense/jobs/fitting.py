"""Fits the models of `auto` in a thread, so that the learner goes on with the backlogs."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from propense_policies.state.examples import MAX_ROWS
from propense_policies.state.refitted import Fit, Refitted

logger = logging.getLogger(__name__)

# A fit is followed by a rest this many times as long before the next of its kind. Updates go on
# while full fits rest, as rewards may drift meanwhile. The more examples a model has, the less the
# latest ones change it, so with a full sample each kind takes a tenth of a core at most.
_LEAST_REST, _MOST_REST = 2, 9
_PATIENCE_S = 2  # after which even one new decision is worth a fit
_LEAST_PAUSE_S = 1

_thread = ThreadPoolExecutor(1, thread_name_prefix="fit")


class Fitting:
    """Keeps one model fitted. A fit that a crash loses is made again from the stored examples."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._running: asyncio.Future[Fit] | None = None
        self._ended_at = self._rests_until = self._full_rests_until = -math.inf

    async def advance(self, state: Refitted, wait_s: float) -> None:
        """Starts any fit that is due, and gives the model one that ends within `wait_s`."""
        self._collect(state)
        if self._running is None and (now := time.monotonic()) >= self._rests_until:
            started = time.thread_time()
            fit = state.next_fit(now > self._ended_at + _PATIENCE_S, now >= self._full_rests_until)
            if fit:
                rest = max(_LEAST_REST, _MOST_REST * len(state.examples) / MAX_ROWS)
                spent_s = time.thread_time() - started
                timed = partial(self._timed, fit, spent_s, rest, state.began_full_fit)
                self._running = asyncio.get_running_loop().run_in_executor(_thread, timed)
                await asyncio.wait([self._running], timeout=max(wait_s, 0))
                self._collect(state)

    async def finish(self, state: Refitted) -> None:
        """Gives the model any fit that is under way."""
        if self._running:
            await asyncio.wait([self._running])
            self._collect(state)

    def _timed(self, fit: Callable[[], Fit], spent_s: float, rest: float, is_full: bool) -> Fit:
        started = time.thread_time() - spent_s
        try:
            return fit()
        finally:
            self._ended_at = time.monotonic()
            until = self._ended_at + rest * (time.thread_time() - started)
            if is_full:
                self._full_rests_until = until
            else:
                self._rests_until = until

    def _collect(self, state: Refitted) -> None:
        if self._running and self._running.done():
            if error := self._running.exception():
                logger.error("cannot fit %s; its last model stands", self._name, exc_info=error)
            else:
                state.fit = self._running.result()
            self._running = None

    def due_in_s(self, state: Refitted) -> float | None:
        """When to advance again if no decision or reward comes, or None if there is no need."""
        is_resting = time.monotonic() < max(self._rests_until, self._full_rests_until)
        if self._running or state.has_news or state.owes_full_fit or is_resting:
            return 0.0
        pauses_s = []
        if (half_life_s := state.forgetting.half_life_s) and state.fit.model:
            pauses_s.append(half_life_s / 100)
        if state.pending and state.pending.total() > 0.5 and len(state.examples):
            pauses_s.append((state.now_s - float(state.examples.rows["time_s"].max())) / 10)
        return max(min(pauses_s), _LEAST_PAUSE_S) if pauses_s else None
