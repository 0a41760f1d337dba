"""A surveyed log as blocks in time order, and the points at which models are refitted."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime

import numpy as np

from propense.evaluation import survey
from propense.evaluation.batches import to_blocks
from propense.evaluation.block import ArmCodes, Block
from propense.log.ids import TwoSpellingsError
from propense.log.reading import (
    Batch,
    DuplicateCounter,
    LogReader,
    Query,
    Source,
    in_time_order,
    parse_time,
    read_ahead,
)

Progress = Callable[[float], None]

_FIELDS = frozenset({"probabilities", "decision_id", "context", "arm_features", "timestamp"})
_MIN_PERIOD = 25
_MAX_PERIOD = 32_768


def query_for(
    columns: Mapping[str, str] | None,
    context: Sequence[str],
    experiment: str | None,
    since: datetime | str | None,
    until: datetime | str | None,
) -> Query:
    return Query(
        columns=columns or {},
        context_columns=(context,) if isinstance(context, str) else tuple(context),
        experiment=experiment,
        since=parse_time(str(since)) if since else None,
        until=parse_time(str(until)) if until else None,
    )


class Log:
    """Reads the source once to survey it, and again for each call of `blocks`."""

    def __init__(
        self,
        source: Source,
        query: Query,
        reward_range: tuple[float, float] | None,
        progress: Progress,
    ) -> None:
        self._reader = LogReader(source)
        self.spellings = self._reader.arms
        self.query = query
        self.survey = self._surveyed(reward_range, progress)
        self.experiment = self.survey.experiment()
        self.codes = ArmCodes(sorted(self.survey.played), self.spellings.find)
        # Both are known once `blocks` has run to its end.
        self.duplicate_ids: int | None = None
        self.lists_arms = True
        self.rows = self.survey.rows
        self.first_time_us = self.survey.times.low

    def _surveyed(
        self, reward_range: tuple[float, float] | None, progress: Progress
    ) -> survey.Survey:
        """Surveys the log, starting again whenever it turns out that ids must be read otherwise."""
        while True:
            # Whether the arm 2.0 is the arm 2 depends on the lists too, which are slow to read.
            with_lists = self.spellings.has_decimals
            query = replace(self.query, fields=survey.FIELDS | ({"arms"} if with_lists else set()))
            found, batches = survey.Survey(reward_range), self._reader.read(query, progress)
            with suppress(TwoSpellingsError), closing(read_ahead(batches)) as ahead:
                for batch in ahead:
                    if self.spellings.has_decimals and not with_lists:
                        break
                    found.add(batch)
                else:
                    return found

    def skip(self, count: int) -> None:
        """From now on, leave out the earliest rows."""
        self.rows -= count

    def blocks(self, progress: Progress = lambda fraction: None) -> Iterator[Block]:
        query = replace(self.query, fields=_FIELDS)
        batches = self._as_surveyed(self._reader.read(query, lambda fraction: None))
        if self.survey.all_timed and not self.survey.in_time_order:
            batches = in_time_order(batches, self.survey.time_boundaries())
        # Counts up to 0 through the rows that are skipped.
        done = self.rows - self.survey.rows
        played_count, reward_range = len(self.survey.played), self.survey.reward_range()
        for batch in read_ahead(batches):
            if done + len(batch) <= 0:
                done += len(batch)
                continue
            if done <= 0:
                batch, done = batch.take(np.arange(-done, len(batch))), 0
                if batch.timestamp is not None:
                    self.first_time_us = int(batch.timestamp[0])
            for block in to_blocks(batch, self.codes, played_count, reward_range):
                yield block
                done += len(block)
                progress(done / self.rows)

    def _as_surveyed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Leaves out rows that the archiver has added since the survey, and counts repeated ids."""
        unread = self.survey.rows_by_source.copy()
        has_ids = False
        with DuplicateCounter() as duplicates:
            for batch in batches:
                if len(batch) > unread[batch.source]:
                    batch = batch.take(np.arange(unread[batch.source]))
                if not len(batch):
                    continue
                unread[batch.source] -= len(batch)
                self.lists_arms &= batch.arms is not None
                if batch.decision_id is not None:
                    has_ids = True
                    duplicates.add(batch.decision_id)
                yield replace(batch, decision_id=None)
            self.duplicate_ids = duplicates.count() if has_ids else None


def in_periods(blocks: Iterable[Block]) -> Iterator[tuple[Block, bool]]:
    """Cuts blocks where a period ends, and says whether each piece ends one.

    Nothing learns from a row until its period has ended. Periods go by row counts alone, so a
    longer log repeats the scores of a shorter one, however its files are divided.
    """
    seen, period_end = 0, _MIN_PERIOD
    for block in blocks:
        start = 0
        while start < len(block):
            stop = min(len(block), start + period_end - seen)
            seen += stop - start
            yield block.take(slice(start, stop)), seen == period_end
            if seen == period_end:
                period_end += min(max(seen // 8, _MIN_PERIOD), _MAX_PERIOD)
            start = stop
