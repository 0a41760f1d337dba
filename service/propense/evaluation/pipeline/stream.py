"""A surveyed log as blocks in time order."""

import operator
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, reduce
from typing import Self

import numpy as np
import pyarrow as pa

from propense.domain import limits
from propense.domain.errors import LogError
from propense.domain.losses import LostValues
from propense.evaluation.holdout import groups as holdout
from propense.evaluation.pipeline.block import ArmCodes, Block, Ranges, to_blocks
from propense.evaluation.pipeline.survey import Span, Survey
from propense.log.importers.table import Source, prepare
from propense.log.losses import read_losses
from propense.log.read import stays
from propense.log.read.arm_checks import check_arms
from propense.log.read.batch import Batch, Hashes
from propense.log.read.hashes import hash_ids
from propense.log.read.pages import decision_starts, in_pages
from propense.log.read.query import OF_DRAWS, OF_STAYS, Query
from propense.log.read.reading import FoundFiles, LogReader, read_ahead
from propense.log.read.spill import in_time_order
from propense.log.read.split import Split, StatedSplit
from propense.log.values.spellings import LogSpellings, TwoSpellingsError
from propense.log.values.times import parse_time
from propense_policies.arrays import Bounds

Progress = Callable[[float], None]

_SURVEYED = frozenset({"timestamp", "reward_low", "reward_high", "floor", "slot"})
_FIELDS = frozenset({"probabilities", "context", "arm_features", "timestamp", "unit"})


def no_progress(fraction: float) -> None:
    """A progress callback that does nothing."""


def query_for(
    columns: Mapping[str, str] | None,
    context: Sequence[str],
    experiment: str | None,
    since: datetime | str | None,
    until: datetime | str | None,
    propensity: StatedSplit | None = None,
    distinct_arms: bool = False,
) -> Query:
    return Query(
        columns=columns or {},
        context_columns=(context,) if isinstance(context, str) else tuple(context),
        split=None if propensity is None else Split.parse(propensity),
        distinct_arms=distinct_arms,
        experiment=experiment,
        since=parse_time(str(since)) if since else None,
        until=parse_time(str(until)) if until else None,
    )


def survey_of(
    reader: LogReader, query: Query, reward_range: Bounds | None, progress: Progress
) -> Survey:
    """Reads the log once, or again if its ids were misread, and returns its survey."""

    def surveys(batches: Iterable[Batch], with_lists: bool) -> Iterator[Survey]:
        for batch in batches:
            if reader.spellings.arms.has_decimals and not with_lists:
                raise TwoSpellingsError("the lists of arms must be read too")
            yield Survey.of(batch, reward_range)

    def read_all() -> Survey:
        # Whether the arm 2.0 is the arm 2 depends on the lists too, which are slow to read.
        with_lists = reader.spellings.arms.has_decimals
        fields = _SURVEYED | ({"arms"} if with_lists else set())
        light = replace(query, fields=fields, own_fields=frozenset({"sticky_s", "holdout_share"}))
        with closing(read_ahead(reader.read(light, progress))) as batches:
            return reduce(operator.iadd, surveys(batches, with_lists))

    survey = reader.settled(read_all)
    survey.logging_only = Span.of(reader.logging_only_times)
    return replace(survey, left_out=Counter(reader.left_out), skipped=Counter(reader.skipped))


def check_surveyed_arms(
    source: Source | FoundFiles, spellings: LogSpellings, query: Query, survey: Survey
) -> None:
    survey.experiment()  # Several experiments are refused first, since each has its own arms.
    if query.split or not survey.is_own:
        check_arms(source, spellings, query, survey.played)


def repeats_in(source: Source | FoundFiles, query: Query, survey: Survey) -> stays.Repeats | None:
    """The repeats that count with a surveyed log's draws, if it has any."""
    if not (query.joins_repeats and survey.left_out["repeat"]):
        return None
    reader = LogReader(source)
    found = reader.settled(lambda: stays.Repeats.of(reader, query))
    return found if found.rows else None


@dataclass
class Log:
    """A surveyed log, or a part of one. Its source is read again for each `blocks`."""

    source: Source | FoundFiles
    query: Query
    spellings: LogSpellings
    survey: Survey  # of the whole
    part: Survey  # of this source
    number: int = 0  # of the part, among so many
    part_count: int = 1
    rows_before: int = 0
    repeats: stays.Repeats | None = None  # of the whole
    _rows_skipped: int = 0
    # These two are known only once `blocks` has been read to its end.
    lists_arms: bool = True
    first_time_us: float = 0.0

    def __post_init__(self) -> None:
        self.experiment, self.first_time_us = self.survey.experiment(), self.survey.times.low
        if self.query.holdout and not self._shares:
            raise LogError(
                "no version in this log has both a holdout and other units; give the experiment a "
                "`holdout`, and its requests a `unit`"
            )

    @classmethod
    def surveyed(
        cls,
        source: Source,
        query: Query,
        reward_range: Bounds | None,
        progress: Progress = no_progress,
    ) -> Self:
        reader = LogReader(source)
        survey = survey_of(reader, query, reward_range, progress)
        check_surveyed_arms(source, reader.spellings, query, survey)
        repeats = repeats_in(source, query, survey)
        return cls(source, query, reader.spellings, survey, survey, repeats=repeats)

    @property
    def has_stays(self) -> bool:
        """Whether each draw stands for a sticky unit's whole stay."""
        is_joined = self.query.joins_repeats and not self.query.holdout
        return is_joined and (self.survey.is_sticky or self.repeats is not None)

    @property
    def knows_holdout_share(self) -> bool:
        return all(self.survey.groups[version].is_logged for version in self._shares)

    def losses(self) -> list[LostValues]:
        """What the service lost in the trial's or the holdout's versions, if the log has that."""
        versions = list(self._shares)
        if trial := self.survey.trial:
            versions = [trial.first_version, trial.last_version]
        source = self.source if isinstance(self.source, FoundFiles) else prepare(self.source)
        if isinstance(source, pa.Table) or not versions:
            return []
        files = (source if isinstance(source, FoundFiles) else FoundFiles.at(source)).files
        found = read_losses(one for one in files if one.experiment == self.experiment)
        return [one for one in found if min(versions) <= one.version <= max(versions)]

    @cached_property
    def codes(self) -> ArmCodes:
        return ArmCodes(self._played, self.spellings.arms.find)

    @property
    def _played(self) -> Sequence[str]:
        return holdout.GROUPS if self.query.holdout else sorted(self.survey.played)

    @cached_property
    def _shares(self) -> dict[float, float]:
        return holdout.held_out_shares(self.survey.groups)

    @property
    def left_out(self) -> Counter[str]:
        """The rows that no candidate is scored on, by their reason."""
        one_sided = sum(
            one.rows.sum() for one in self.survey.groups.values() if not one.is_compared
        )
        return self.survey.left_out + Counter(no_holdout=int(one_sided))

    @property
    def rows(self) -> int:
        """Those of the whole log that are evaluated."""
        return self.survey.rows - self.left_out["no_holdout"] - self._rows_skipped

    def skip(self, count: int) -> None:
        """Leaves out the earliest rows from now on."""
        self._rows_skipped += count

    def blocks(
        self, progress: Progress = no_progress, on_ids: Callable[[Hashes], None] | None = None
    ) -> AbstractContextManager[Iterator[Block]]:
        """Opens the rows as blocks, in time order. `on_ids` gets the hashes of any decision ids.

        Leaving the context stops the thread that reads ahead.
        """
        return closing(self._blocks(progress, on_ids))

    def _blocks(
        self, progress: Progress, on_ids: Callable[[Hashes], None] | None
    ) -> Generator[Block, None, None]:
        survey, part = self.survey, self.part
        fields = _FIELDS | ({"decision_id"} if on_ids or survey.slots else set())
        query = replace(self.query, fields=fields, own_fields=OF_DRAWS)
        reader = LogReader(self.source, self.spellings)
        ranges = Ranges(survey.evaluated.range(), survey.rewards.range())
        if repeats := self.repeats:
            query = replace(query, fields=fields | stays.FIELDS, own_fields=OF_DRAWS | OF_STAYS)
        batches = self._as_surveyed(reader.read(query, no_progress))
        if repeats:
            batches = (repeats.join(one, ranges.reward, ranges.evaluated) for one in batches)
        if self.query.holdout:
            batches = holdout.as_two_arms(batches, self._shares)
        if not survey.slots:  # The ids go before any sorting, as they take much room.
            batches = _without_ids(batches, on_ids)
        if survey.all_timed and not part.in_time_order:
            batches = in_time_order(batches, part.time_boundaries())
        if survey.slots:
            batches = _without_ids(in_pages(batches, survey.slots_from_the_top()), on_ids)
        # Counts up to 0 through the rows that are skipped.
        done, total = -self._rows_skipped, part.rows - self._rows_skipped
        played_count = len(self._played)
        with closing(read_ahead(batches)) as ahead:
            for batch in ahead:
                if done + len(batch) <= 0:
                    done += len(batch)
                    continue
                if done < 0:
                    batch, done = batch.take(np.arange(-done, len(batch))), 0
                if done == 0 and batch.timestamp is not None:
                    self.first_time_us = int(batch.timestamp[0])
                for block in to_blocks(batch, self.codes, played_count, ranges):
                    yield _with_split(block, split, batch) if (split := query.split) else block
                    done += len(block)
                    progress(done / total)

    def _as_surveyed(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Leaves out rows that the archiver has added since the survey."""
        unread = Counter(self.part.rows_by_source)
        for batch in batches:
            if len(batch) > unread[batch.source]:
                batch = batch.take(np.arange(unread[batch.source]))
            if batch.slot and batch.decision_id is None and len(self.survey.slots) > limits.SLOTS:
                raise LogError(
                    f"{batch.source} has over {limits.SLOTS} different slots and no decision_id to "
                    "say which shared a page; check --column slot=NAME"
                )
            if len(batch):
                unread[batch.source] -= len(batch)
                knows_arms = self.query.holdout or self.query.split is not None
                self.lists_arms &= batch.arms is not None or knows_arms
                yield batch


def _with_split(block: Block, split: Split, batch: Batch) -> Block:
    """The block with every arm's probability, so that the audit can check them."""
    if batch.held_out is not None:  # Its arms are the holdout and the rest.
        return block
    shares = np.array([*(split.share_of(item.id) for item in block.codes.items), 0.0])[block.arms]
    if batch.arms is not None and not np.allclose(shares.sum(axis=1), 1):
        raise LogError(
            f"{batch.source} has rows whose `arms` are not those of {split}, so the split was not "
            "the same in every row; add a `propensity` column"
        )
    return replace(block, logged=np.broadcast_to(shares, (len(block), shares.shape[1])).copy())


def _without_ids(
    batches: Iterable[Batch], on_ids: Callable[[Hashes], None] | None
) -> Iterator[Batch]:
    for batch in batches:
        if on_ids and (ids := batch.decision_id) is not None:
            if batch.decision is not None:
                ids = ids.take(decision_starts(batch.decision))
            on_ids(hash_ids(ids))
        yield replace(batch, decision_id=None)
