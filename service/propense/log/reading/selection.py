"""Applies a query's filters, and remembers what it saw in case nothing is left."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from propense.log.reading.chunk import Chunk
from propense.log.reading.ids import encode_ids
from propense.log.reading.query import Query, listing
from propense.log.reading.times import format_time, to_microseconds
from propense.log.reading.trials import Trial, challenged_rows, trial_of

_EXPERIMENTS_REMEMBERED = 1_000


class Selection:
    def __init__(self, query: Query) -> None:
        self.query = query
        limits = np.iinfo(np.int64)
        self._since = to_microseconds(query.since) if query.since else limits.min
        self._until = to_microseconds(query.until) if query.until else limits.max
        self._other_experiments: set[str] = set()
        self._span: tuple[int, int] | None = None
        self.trial: Trial | None = None  # of the rows so far
        self._sought_challenger = False

    def wants_experiment(self, name: str | None) -> bool:
        """None is for a file that names its experiments row by row, if at all."""
        if name is None or self.query.experiment in (None, name):
            return True
        if len(self._other_experiments) < _EXPERIMENTS_REMEMBERED:
            self._other_experiments.add(name)
        return False

    def wants_span(self, earliest: int, latest: int) -> bool:
        known = self._span or (earliest, latest)
        self._span = (min(known[0], earliest), max(known[1], latest))
        return latest >= self._since and earliest < self._until

    def in_time(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        """The positions of the times that are wanted."""
        self.wants_span(int(times.min()), int(times.max()))
        return np.flatnonzero((times >= self._since) & (times < self._until))

    def by_experiment(self, chunk: Chunk) -> Iterator[Chunk]:
        """One chunk for each wanted experiment."""
        if "experiment" not in chunk.columns:
            yield chunk
            return
        with chunk.checking("experiment", needed=self.query.needs("experiment")) as column:
            experiments = encode_ids(column, untyped=chunk.untyped)
        codes = np.asarray(experiments.indices)
        order = np.argsort(codes, kind="stable")
        for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            name = experiments[positions[0]].as_py()
            if self.wants_experiment(name):
                yield replace(chunk.take(positions), experiment=name)

    def challenged(
        self, chunk: Chunk, times: NDArray[np.int64] | None
    ) -> tuple[Chunk, NDArray[np.int64] | None]:
        """The rows that had a challenger, and their times."""
        self._sought_challenger = True
        wanted = challenged_rows(chunk)
        chunk, times = chunk.take(wanted), None if times is None else times[wanted]
        if len(wanted):
            self.trial = trial_of(chunk, times, self.trial)
        return chunk, times

    def why_nothing_matched(self) -> str | None:
        """None if the filters are not to blame."""
        if self._sought_challenger:
            return (
                "no decision here was made under a challenger. If one is running, its decisions "
                "reach the log once their reward window has closed"
            )
        if self._span is not None:
            name = self.query.experiment
            log = "the log" if name is None else f"the log of {name!r}"
            earliest, latest = map(format_time, self._span)
            return (
                f"no decision falls within --since and --until; {log} runs from {earliest} "
                f"to {latest}"
            )
        if self._other_experiments:
            return (
                f"the log has no decision of the experiment {self.query.experiment!r}. "
                f"Its experiments are: {listing(sorted(self._other_experiments))}"
            )
        return None
