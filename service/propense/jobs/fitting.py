"""Fits the models of `auto` in threads, so that the learner goes on with the backlogs."""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from propense.jobs.balancing import Load
from propense_policies.state.examples import MAX_ROWS
from propense_policies.state.refitted import DueFit, Fit, Refitted

logger = logging.getLogger(__name__)

# A fit is followed by a rest this many times as long before the next of its kind. Updates go on
# while full fits rest, as rewards may drift meanwhile. The more examples a model has, the less the
# latest ones change it, so with a full sample each kind takes a tenth of a core at most.
_LEAST_REST, _MOST_REST = 0.5, 9
_LEAST_FULL_REST = 1.5  # since no update runs during a full fit
_PATIENCE_S = 2  # after which even one new decision is worth a fit
_LEAST_PAUSE_S, _LONGEST_REST_S = 1, 8
_RETRY_S = 30  # after a fit has failed
_CROWD, _REST_PER_WAITING_S = 4, 1  # fits in one lane; and a full fit's further rest for each


class _Lane:
    """A thread, and the number of fits that it has yet to end."""

    def __init__(self) -> None:
        self._thread, self._fits = ThreadPoolExecutor(1, "fit"), set[Future[Fit]]()

    def __len__(self) -> int:
        return len(self._fits)

    @property
    def is_crowded(self) -> bool:
        return len(self._fits) >= _CROWD

    def start(self, fit: Callable[[], Fit]) -> "asyncio.Future[Fit]":
        self._fits.add(future := self._thread.submit(fit))
        future.add_done_callback(self._fits.discard)
        return asyncio.wrap_future(future)


# A lane for each size of sample, in bytes. So a fit waits only behind ones of its own size, and
# only one large fit takes memory at a time.
_LANES = {most: _Lane() for most in (250_000, 4_000_000, math.inf)}


class Fitting:
    """Keeps one model fitted. A fit that a crash loses is made again from the stored examples."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.load = Load()
        # When the first example came that the model in use lacks, and that the running fit lacks.
        self.unfitted_since_s: float | None = None
        self._news_since_s: float | None = None
        self._running: asyncio.Future[Fit] | None = None
        self._erased: set[Any] = set()  # since the running fit began
        self._ended_at = self._rests_until = self._full_rests_until = self._corrects_at = -math.inf

    async def advance(self, state: Refitted, is_behind: bool, wait_s: float) -> None:
        """Starts any fit that is due, and gives the model one that ends within `wait_s`.

        While it `is_behind` with the backlog, catching up comes first.
        """
        if state.has_news:
            self._news_since_s = self._news_since_s or state.now_s
            self.unfitted_since_s = self.unfitted_since_s or state.now_s
        self._collect(state)
        is_overdue = (now := time.monotonic()) > self._ended_at + _PATIENCE_S
        if self._running is None and now >= self._rests_until and (is_overdue or not is_behind):
            started = time.thread_time()
            lane = next(one for most, one in _LANES.items() if state.examples.size < most)
            # In a crowd, updates come before full fits, and a first fit reads no context.
            turn_at = self._full_rests_until + _REST_PER_WAITING_S * len(lane) * lane.is_crowded
            if fit := state.next_fit(is_overdue, now >= turn_at or not state.fit.model):
                if lane.is_crowded and not state.fit.model:
                    fit = fit.without_contexts()
                    state.owe_full_fit()
                rest = max(_LEAST_REST, _MOST_REST * (len(state.examples) / MAX_ROWS) ** 2)
                spent_s = time.thread_time() - started
                self._running = lane.start(partial(self._timed, fit, spent_s, rest))
                self._news_since_s = None
                await asyncio.wait([self._running], timeout=0 if is_behind else max(wait_s, 0))
                self._collect(state)
        if (now := time.monotonic()) >= self._corrects_at:
            started = time.thread_time()
            state.correct()
            self._corrects_at = now + _MOST_REST * (time.thread_time() - started)

    def drop_values(self, state: Refitted, erased: set[Any]) -> None:
        """Takes erased values out of the model at once, and out of any running fit when it ends."""
        state.drop_values(erased)
        if self._running:
            self._erased |= erased

    def _timed(self, fit: DueFit, spent_s: float, rest: float) -> Fit:
        started = time.thread_time() - spent_s
        try:
            return fit()
        finally:
            self._ended_at, spent_s = time.monotonic(), time.thread_time() - started
            self.load.add(spent_s)
            if fit.is_full:
                self._full_rests_until = self._ended_at + max(rest, _LEAST_FULL_REST) * spent_s
            else:
                self._rests_until = self._ended_at + min(rest * spent_s, _LONGEST_REST_S)

    def _collect(self, state: Refitted) -> None:
        if self._running and self._running.done():
            if error := self._running.exception():
                logger.error("cannot fit %s; its last model stands", self._name, exc_info=error)
                self._rests_until = time.monotonic() + _RETRY_S
                state.owe_full_fit()
            else:
                state.fit, self.unfitted_since_s = self._running.result(), self._news_since_s
                state.drop_values(self._erased)
                self._corrects_at = -math.inf
            self._running, self._erased = None, set()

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
