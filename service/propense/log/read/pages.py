"""Brings together the rows of each decision, in a log that has a row for each slot."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from propense.log.read.batch import MAX_ROWS, Batch, join_batches
from propense_policies.arrays import Ints

# A decision with a row this near the end of a batch may go on in the next, so it is held back.
_REACH = 500


def in_pages(batches: Iterable[Batch], slots: Sequence[str]) -> Iterator[Batch]:
    """The same rows, with each decision's side by side in one batch, and numbered in `decision`.

    Without ids every row is a decision, and has the `rank` of its slot among `slots`.
    """
    held: list[Batch] = []
    for batch in batches:
        if batch.decision_id is None:
            yield from held
            yield _ranked(batch, slots)
            held = []
            continue
        batch = join_batches([*held, batch]) if held else batch
        numbers = _numbered(batch)
        cut = numbers[-_REACH:].min() if len(batch) < 2 * MAX_ROWS else numbers[-1]
        order = np.argsort(numbers, kind="stable")
        batch = replace(batch, decision=numbers)
        done, held = order[numbers[order] < cut], [batch.take(order[numbers[order] >= cut])]
        if len(done):
            yield batch.take(done)
    yield from held


def _numbered(batch: Batch) -> Ints:
    """Each row's decision, as the place of its first row. A repeated slot starts another."""
    assert batch.decision_id is not None
    ids = np.asarray(batch.decision_id.dictionary_encode().indices, np.int64)
    cells = ids * len(batch.slot.values) + batch.slot.index if batch.slot else ids
    order = np.argsort(cells, kind="stable")
    earlier_copies = np.empty(len(batch), np.int64)
    earlier_copies[order] = np.arange(len(batch)) - cells[order].searchsorted(cells[order])
    keys = earlier_copies * len(batch) + ids
    _, firsts, key_of = np.unique(keys, return_index=True, return_inverse=True)
    return np.asarray(firsts[key_of])


def _ranked(batch: Batch, slots: Sequence[str]) -> Batch:
    if batch.slot is None:
        return batch
    ranks = {slot: rank for rank, slot in enumerate(slots)}
    of_values = np.array([ranks.get(slot or "", 0) for slot in batch.slot.values])
    return replace(batch, rank=of_values[batch.slot.index])


def decision_starts(decision: Ints) -> Ints:
    """The first row of each decision."""
    return np.flatnonzero(np.diff(decision, prepend=-1))


def to_end_of_decision(decision: Ints | None, rows: int) -> int:
    """The least number of rows, from this many up, that ends with a decision's last."""
    return rows if decision is None else int(decision.searchsorted(decision[rows - 1], "right"))


def split_between_decisions(decision: Ints | None, rows: int, parts: int) -> list[Ints]:
    """Row positions in about `parts` runs of equal length, none of which ends inside a decision."""
    ends = {to_end_of_decision(decision, -(-rows * n // parts)) for n in range(1, parts)}
    return np.split(np.arange(rows), sorted(ends - {rows}))
