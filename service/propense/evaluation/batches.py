"""Turns the reader's batches into blocks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from propense.domain.errors import LogError
from propense.evaluation.block import ArmCodes, Block
from propense.log.reading import Batch, Documents
from propense_policies.arrays import NO_ARM, Floats, Ints, in_use
from propense_policies.visits import Item, VisitBatch

_MAX_CELLS = 2_000_000


def to_blocks(
    batch: Batch, codes: ArmCodes, played_count: int, reward_range: tuple[float, float]
) -> Iterator[Block]:
    """A batch as blocks. Where it lists no arms, the first `played_count` codes are eligible."""
    if batch.catalogue:
        yield from _catalogue_blocks(batch, batch.catalogue, codes, reward_range)
        return
    lengths = None if batch.arms is None else np.diff(np.asarray(batch.arms.offsets))
    widest = played_count if lengths is None else int(lengths.max())
    if len(batch) * widest > _MAX_CELLS and len(batch) > 1:
        for half in np.array_split(np.arange(len(batch)), 2):
            yield from to_blocks(batch.take(half), codes, played_count, reward_range)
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

    items, candidates = _offered(arms, codes, batch.arm_features)
    yield _block(batch, codes, reward_range, arms, position, logged, items, candidates)


def _catalogue_blocks(
    batch: Batch, catalogues: Documents, codes: ArmCodes, reward_range: tuple[float, float]
) -> Iterator[Block]:
    """Spells out the rows that list only part of a catalogue, a few at a time."""
    for run in np.split(np.arange(len(batch)), np.flatnonzero(np.diff(catalogues.index)) + 1):
        catalogue = catalogues.values[catalogues.index[run[0]]]
        if not catalogue:
            yield from to_blocks(replace(batch.take(run), catalogue=None), codes, 0, reward_range)
            continue
        items = [Item(*item) for item in catalogue.items()]
        arm_codes = np.array([*map(codes.code, catalogue), NO_ARM])
        places = pa.array(list(catalogue))
        for rows in np.array_split(run, min(-(-len(run) * len(items) // _MAX_CELLS), len(run))):
            part = batch.take(rows)
            candidates, position, logged = _spelled_out(part, places)
            arms = arm_codes[candidates]
            yield _block(part, codes, reward_range, arms, position, logged, items, candidates)


def _spelled_out(batch: Batch, catalogue: "pa.Array[Any]") -> tuple[Ints, Ints, Floats]:
    """Each row's eligible places in the catalogue, its arm's position, and the probabilities."""
    assert batch.arms is not None
    assert batch.probabilities is not None
    assert batch.other_probability is not None
    listed = pc.index_in(batch.arms.flatten().cast(pa.string()), catalogue)
    if listed.null_count:
        raise LogError(f"{batch.source} lists an arm that is not in the row's catalogue")
    offsets, column = np.asarray(batch.arms.offsets), np.asarray(listed).astype(np.int64)
    row = np.repeat(np.arange(len(batch)), np.diff(offsets))
    values = np.asarray(batch.probabilities.flatten())
    logged = np.repeat(batch.other_probability[:, None], len(catalogue), axis=1)
    logged[row, column] = values
    position, everything = column[offsets[:-1] + batch.arm_position], np.arange(len(catalogue))
    if values.all():
        return everything[None], position, logged
    eligible = np.ones(logged.shape, dtype=bool)
    eligible[row, column] = values > 0
    lengths = eligible.sum(axis=1)
    position = (eligible & (everything < position[:, None])).sum(axis=1)
    candidates = _padded(np.nonzero(eligible)[1], lengths, NO_ARM)
    return candidates, position, _padded(logged[eligible], lengths, 0)


def _block(
    batch: Batch,
    codes: ArmCodes,
    reward_range: tuple[float, float],
    arms: Ints,
    position: Ints,
    logged: Floats | None,
    items: list[Item],
    candidates: Ints,
) -> Block:
    contexts = batch.context or Documents([{}], np.zeros(len(batch), np.int64))
    low, high = reward_range
    return Block(
        codes=codes,
        arms=arms,
        visits=VisitBatch(contexts.values, contexts.index, items, candidates),
        position=position,
        logged=logged,
        propensity=batch.propensity,
        raw_reward=batch.reward,
        reward=(batch.reward - low) / (high - low),
        row_weight=batch.weight,
        timestamp=batch.timestamp,
        probability_columns=batch.probability_columns,
    )


def _offered(arms: Ints, codes: ArmCodes, features: Documents | None) -> tuple[list[Item], Ints]:
    """Each arm with the features that it had in each row."""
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
