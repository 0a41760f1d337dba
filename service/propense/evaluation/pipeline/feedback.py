"""Joins the feedback of blocks, so that a model learns the same however the log was divided.

The ridge model samples its numbers by their places, and forgets arms in the order in which they
came. So each different context and item is listed once, and in an order that only the rows decide.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from propense_policies.arrays import Ints, pick
from propense_policies.features.rows import Rows, columns_of
from propense_policies.features.terms import RowTerms
from propense_policies.visits import Features, Feedback, Items, features_of, ids_of


def join_feedback(parts: Sequence[Feedback]) -> Feedback:
    """The parts as one, with each different context and item once, in order of its last use."""
    joined = Feedback.join(parts)
    ids, features = ids_of(joined.items), features_of(joined.items)
    contexts, context_of = _by_last_use(_hashes(joined.contexts), joined.context_of)
    items, item_of = _by_last_use(_hashes(features) + _hashes_of(ids), joined.item_of)
    return replace(
        joined,
        contexts=_with_sorted_fields(pick(joined.contexts, contexts)),
        context_of=context_of,
        items=Items(pick(ids, items), _with_sorted_fields(pick(features, items))),
        item_of=item_of,
    )


def _by_last_use(hashes: Ints, of_row: Ints) -> tuple[Ints, Ints]:
    """One entry for each different hash, in the order of their last rows, and each row's place."""
    different, group_of = np.unique(hashes, return_inverse=True)
    groups, last_rows = group_of[of_row], np.zeros(len(different), np.int64)
    np.maximum.at(last_rows, groups, np.arange(len(of_row)))
    order = np.argsort(last_rows)
    return of_row[last_rows[order]], np.argsort(order)[groups]


def _hashes(rows: Sequence[Features]) -> Ints:
    """A hash of each row, which is equal for rows that have the same terms."""
    found = RowTerms.of(rows)
    # Adding 0 turns -0.0 into 0.0.
    terms = (found.values + 0.0).view(np.int64) + _hashes_of(found.keys)[found.key_of]
    for _ in range(2):
        terms = (terms ^ terms >> 29) * 0x2545F4914F6CDD1D
    hashes = np.zeros(len(rows), np.int64)
    np.add.at(hashes, found.rows, terms ^ terms >> 29)
    return hashes


def _hashes_of(values: Sequence[object]) -> Ints:
    return np.fromiter(map(hash, map(repr, values)), np.int64, len(values))


def _with_sorted_fields(rows: Sequence[Features]) -> Sequence[Features]:
    if columns := columns_of(rows):
        return Rows(len(rows), lambda: rows, dict(sorted(columns.items())))
    return [dict(sorted(row.items())) for row in rows]
