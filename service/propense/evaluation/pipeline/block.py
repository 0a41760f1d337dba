"""Consecutive rows of a log as matrices: one row a decision or a slot, one column an eligible arm.

A matrix whose rows would all be equal has a single row, and broadcasting does the rest. That is
why a fixed target on a fixed set of arms costs the same whatever the number of arms.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.evaluation.pipeline.shelves import shelf_items
from propense.log.read.batch import NO_UNIT, Batch, Documents, Hashes, runs
from propense.log.read.pages import decision_starts, split_between_decisions
from propense.log.values.arm_entries import ArmEntries
from propense_policies.arrays import NO_ARM, Bounds, Floats, Ints, in_use
from propense_policies.visits import Feedback, Item, Slots, VisitBatch

_Arms = tuple[Ints, Ints, Floats | None]  # a block's `arms`, `position` and `logged`

_MAX_CELLS = 2_000_000
_BY_ROW = ("position", "logged", "propensity", "raw_reward", "reward", "row_weight", "timestamp")
_OPTIONAL_BY_ROW = (
    "slot",
    "decision",
    "rank",
    "unit",
    "learned_reward",
    "drawn_by",
    "excess",
    "prior",
    "entry_prior",
)


class Ranges(NamedTuple):
    """The ranges that are scaled to [0, 1]. The first is the metric's, if one is evaluated."""

    evaluated: Bounds
    reward: Bounds


class ArmCodes:
    """Numbers arm ids from 0, in the order in which they are met."""

    def __init__(self, ids: Iterable[str], find: Callable[[str], str] = str) -> None:
        self.find = find  # from an arm as the log's files spell it to its id
        self.items = [Item(arm, {}) for arm in ids]
        self._codes = {item.id: code for code, item in enumerate(self.items)}

    def code(self, arm: str) -> int:
        if arm not in self._codes:
            self._codes[arm] = len(self.items)
            self.items.append(Item(arm, {}))
        return self._codes[arm]

    def translation(self, encoded: "pa.DictionaryArray[Any, Any]") -> Ints:
        """Our code for each of the array's own indices."""
        arms: list[Any] = encoded.dictionary.to_pylist()
        codes = np.fromiter(map(self._codes.get, arms, repeat(NO_ARM)), np.int64, len(arms))
        for place in np.flatnonzero(codes == NO_ARM).tolist():
            codes[place] = self.code(arms[place])
        return codes


@dataclass(frozen=True)
class Block:
    """Consecutive decisions, with all that a target or an estimator needs of them."""

    codes: ArmCodes
    arms: Ints  # (1 or n, K), padded with NO_ARM
    position: Ints  # of the logged arm in its row of `arms`
    logged: Floats | None  # (n, K), where the log has each arm's probability
    visits: VisitBatch  # with candidates in the order of `arms`
    propensity: Floats
    raw_reward: Floats  # or the metric, if one is evaluated
    reward: Floats  # scaled to [0, 1]
    row_weight: Floats | None  # how many decisions a row stands for, in a subsampled log
    timestamp: Ints | None
    probability_columns: Mapping[str, Floats]
    # As in a batch. A block has all of a decision's rows, unless `take` has picked among them.
    slot: Slots | None = None
    decision: Ints | None = None
    rank: Ints | None = None
    unit: Hashes | None = None
    # The scaled reward, where `reward` is a metric. Policies learn from this.
    learned_reward: Floats | None = None
    drawn_by: NDArray[np.int8] | None = None
    excess: Floats | None = None  # that clipping took off `raw_reward`
    prior: Floats | None = None
    entry_prior: Floats | None = None
    caps: Documents | None = None

    def __len__(self) -> int:
        return len(self.position)

    def take(self, rows: slice | Ints) -> Self:
        by_row = {
            n: a[rows] for n in (*_BY_ROW, *_OPTIONAL_BY_ROW) if (a := getattr(self, n)) is not None
        }
        columns = {name: p[rows] for name, p in self.probability_columns.items()}
        by_row["caps"] = self.caps and Documents(self.caps.values, self.caps.index[rows])
        by_row |= {"visits": self.visits.take(rows), "probability_columns": columns}
        return replace(self, arms=self.arms if len(self.arms) == 1 else self.arms[rows], **by_row)

    def at_logged_arm(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """Each row's entry of `matrix` in the column of its logged arm."""
        if len(matrix) == 1:
            return np.take(matrix[0], self.position)
        return np.take(matrix, np.arange(0, matrix.size, matrix.shape[1]) + self.position)

    def total(self, values: Floats | float) -> float:
        """The sum over the rows, where a single value stands for every row."""
        if self.row_weight is None:
            return float(np.sum(values)) * (len(self) / np.size(values))
        return float(np.sum(self.row_weight * values))

    @cached_property
    def starts(self) -> Ints | None:
        """The first row of each decision, or None if each row is one."""
        return None if self.decision is None else decision_starts(self.decision)

    @property
    def decisions(self) -> int:
        return len(self if self.starts is None else self.starts)

    def by_decision(self, values: Floats) -> Floats:
        """The sum over each decision's rows."""
        return values if self.starts is None else np.add.reduceat(values, self.starts)

    def of_first_slots(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self.starts is None else values[self.starts]

    @property
    def has_pages(self) -> bool:
        """Whether any row shared its page with other slots."""
        return self.decisions < len(self) or self.rank is not None

    @property
    def unit_hashes(self) -> Hashes:
        """Each row's unit, or NO_UNIT."""
        return np.full(len(self), NO_UNIT, np.uint64) if self.unit is None else self.unit

    @property
    def is_pinned(self) -> NDArray[np.bool_]:
        """For each row, whether it is a slot that could have had no other arm."""
        if self.slot is None:
            return np.zeros(len(self), bool)
        return np.asarray(self.slot.astype(bool) & ((self.arms != NO_ARM).sum(axis=1) == 1))

    @cached_property
    def least_logged(self) -> Floats:
        """For each column, the least probability that the log gave it."""
        assert self.logged is not None
        # Reducing long rows is several times quicker than reducing many short ones.
        width, whole = self.logged.shape[1], len(self) - len(self) % 64
        folded = self.logged[:whole].reshape(-1, 64 * width).min(axis=0, initial=1.0)
        return np.asarray(np.vstack([folded.reshape(64, width), self.logged[whole:]]).min(axis=0))

    @cached_property
    def feedback(self) -> Feedback:
        """What a policy learns from."""
        return self.feedback_of(self.reward if self.learned_reward is None else self.learned_reward)

    def feedback_of(self, reward: Floats) -> Feedback:
        pulls = np.ones(len(self)) if self.row_weight is None else self.row_weight
        visits = self.visits
        played = self.at_logged_arm(visits.candidates)
        earned = pulls * reward
        return Feedback(
            visits.contexts,
            visits.context_of,
            visits.items,
            played,
            pulls,
            earned,
            earned * reward,
            None if self.timestamp is None else self.timestamp / 1e6,
            slots=self.slot,
        )


def to_blocks(batch: Batch, codes: ArmCodes, played_count: int, ranges: Ranges) -> Iterator[Block]:
    """A batch as blocks. Where it lists no arms, the first `played_count` codes are eligible."""
    if batch.catalogue:
        yield from _catalogue_blocks(batch, batch.catalogue, codes, ranges)
        return
    lengths = None if batch.arms is None else np.diff(np.asarray(batch.arms.offsets))
    widest = played_count if lengths is None else int(lengths.max())
    is_too_large = len(batch) * widest > _MAX_CELLS
    if is_too_large and len(halves := split_between_decisions(batch.decision, len(batch), 2)) > 1:
        for half in halves:
            yield from to_blocks(batch.take(half), codes, played_count, ranges)
        return

    logged = None
    if batch.arms is None or batch.arm_position is None or lengths is None:
        arms = np.arange(played_count)[None, :]
        position = codes.translation(batch.arm)[np.asarray(batch.arm.indices)]
    else:
        listed: Any = batch.arms.flatten()
        local = _padded(np.asarray(listed.indices), lengths, NO_ARM)
        if np.array_equal(local[1:], local[:-1]):
            local = local[:1]
        arms = np.append(codes.translation(listed), NO_ARM)[local]
        position = batch.arm_position
        if batch.probabilities is not None:
            logged = _padded(np.asarray(batch.probabilities.flatten()), lengths, 0)

    has_signals = batch.signals is not None
    items = shelf_items(batch) if has_signals else _offered(arms, codes, batch.arm_features)
    yield _block(batch, codes, ranges, (arms, position, logged), items)


def _catalogue_blocks(
    batch: Batch, catalogues: Documents, codes: ArmCodes, ranges: Ranges
) -> Iterator[Block]:
    """Blocks with every eligible arm, from rows that list only part of a catalogue."""
    index = catalogues.index
    if batch.decision is not None:  # A pinned slot names no catalogue, and goes with its page.
        named = np.where(_names_catalogue(catalogues), index, -1)
        starts = decision_starts(batch.decision)
        of_page = np.maximum.reduceat(named, starts).repeat(np.diff(starts, append=len(batch)))
        index = np.where(of_page < 0, index, of_page)
    for run in runs(np.arange(len(batch)), index):
        catalogue = catalogues.values[index[run[0]]]
        if not catalogue:
            yield from to_blocks(replace(batch.take(run), catalogue=None), codes, 0, ranges)
            continue
        items = [Item(*item) for item in catalogue.items()]
        arm_codes = np.array([*map(codes.code, catalogue), NO_ARM])
        places = pa.array(list(catalogue))
        parts = -(-len(run) * len(items) // _MAX_CELLS)
        decision = None if batch.decision is None else batch.decision[run]
        for rows in split_between_decisions(decision, len(run), parts):
            part = batch.take(run[rows])
            candidates, position, logged = _spelled_out(part, places)
            arms = arm_codes[candidates], position, logged
            yield _block(part, codes, ranges, arms, (items, candidates))


def _names_catalogue(catalogues: Documents) -> NDArray[np.bool_]:
    return np.array(list(map(bool, catalogues.values)))[catalogues.index]


def _spelled_out(batch: Batch, catalogue: "pa.Array[Any]") -> tuple[Ints, Ints, Floats]:
    """Each row's eligible places in the catalogue, its arm's position, and the probabilities."""
    assert batch.arms is not None
    assert batch.probabilities is not None
    assert batch.other_probability is not None
    assert batch.catalogue is not None
    listed = pc.index_in(batch.arms.flatten().cast(pa.string()), catalogue)
    if listed.null_count:
        raise LogError(f"{batch.source} lists an arm that is not in the row's catalogue")
    offsets, column = np.asarray(batch.arms.offsets), np.asarray(listed).astype(np.int64)
    row = np.repeat(np.arange(len(batch)), np.diff(offsets))
    values = np.asarray(batch.probabilities.flatten())
    logged = np.repeat(batch.other_probability[:, None], len(catalogue), axis=1)
    logged[row, column] = values
    position, everything = column[offsets[:-1] + batch.arm_position], np.arange(len(catalogue))
    is_partial = _names_catalogue(batch.catalogue)
    if values.all() and is_partial.all():
        return everything[None], position, logged
    eligible = is_partial[:, None].repeat(len(catalogue), axis=1)
    eligible[row, column] = values > 0
    lengths = eligible.sum(axis=1)
    position = (eligible & (everything < position[:, None])).sum(axis=1)
    candidates = _padded(np.nonzero(eligible)[1], lengths, NO_ARM)
    return candidates, position, _padded(logged[eligible], lengths, 0)


def _block(
    batch: Batch, codes: ArmCodes, ranges: Ranges, arms: _Arms, items: tuple[Sequence[Item], Ints]
) -> Block:
    contexts = batch.context or Documents([{}], np.zeros(len(batch), np.int64))
    evaluated = batch.reward if batch.metric is None else batch.metric
    return Block(
        codes,
        *arms,
        visits=VisitBatch(contexts.values, contexts.index, *items),
        propensity=batch.propensity,
        raw_reward=evaluated,
        reward=_scaled(evaluated, ranges.evaluated),
        row_weight=batch.weight,
        timestamp=batch.timestamp,
        probability_columns=batch.probability_columns,
        slot=np.array(batch.slot.values, object)[batch.slot.index] if batch.slot else None,
        decision=batch.decision,
        rank=batch.rank,
        unit=batch.unit,
        learned_reward=None if batch.metric is None else _scaled(batch.reward, ranges.reward),
        drawn_by=batch.drawn_by,
        excess=batch.excess if batch.metric is None else None,
        prior=batch.prior,
        entry_prior=batch.entry_prior,
        caps=batch.caps,
    )


def _scaled(values: Floats, bounds: Bounds) -> Floats:
    return (values - bounds[0]) / (bounds[1] - bounds[0])


def _offered(
    arms: Ints, codes: ArmCodes, features: Documents | None
) -> tuple[Sequence[Item], Ints]:
    """Each arm with the features that it had in each row."""
    if features is not None and isinstance(features.values, ArmEntries):
        return features.values.take(features.index).offered(arms, codes.items)
    if features is None or not any(features.values):
        return codes.items, arms
    document_of = features.index[: 1 if len(features.values) == 1 else None, None]
    count = len(codes.items)
    pairs = np.where(arms == NO_ARM, NO_ARM, document_of * count + arms)
    used, candidates = in_use(pairs, len(features.values) * count)
    items = []
    for pair in used.tolist():
        arm = codes.items[pair % count].id
        items.append(Item(arm, features.values[pair // count].get(arm, {})))
    return items, candidates


def _padded(flat: NDArray[Any], lengths: NDArray[Any], filler: int) -> NDArray[Any]:
    width = int(lengths.max())
    if len(flat) == len(lengths) * width:
        return flat.reshape(-1, width)
    matrix = np.full((len(lengths), width), filler, dtype=flat.dtype)
    matrix[np.arange(width) < lengths[:, None]] = flat
    return matrix
