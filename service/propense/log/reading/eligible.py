"""Each row's eligible arms and their probabilities, checked against its arm and propensity."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from propense.log.reading.cells import make_lists, row_of_item
from propense.log.reading.chunk import BadValueError, Column, relocating, require
from propense.log.reading.ids import encode_ids
from propense.log.reading.lists import read_lists
from propense.log.reading.numbers import NumberReader

_EXPECTED_ARMS = 'expected a list of the eligible arms, such as ["a", "b"]'
_EXPECTED_PROBABILITIES = "expected a list of numbers from 0 to 1, such as [0.25, 0.75]"
_REPEATED = "expected each arm only once"
# Wide enough for 0.33 three times.
_SUM_TOLERANCE = 0.0101
# Wide enough for float32, and for six significant digits.
_RELATIVE_TOLERANCE = 1e-5
_PRINTED_DECIMALS = range(2, 13)


def read_arms(column: Column, arm: Column, *, untyped: bool) -> tuple[Column, NDArray[np.int64]]:
    """The lists of arms, and the position of each row's arm in its list."""
    offsets, items = read_lists(column, _EXPECTED_ARMS)
    with relocating(row_of_item(offsets)):
        items = encode_ids(items, untyped=untyped)
    codes = np.asarray(items.indices)
    # An arm that is in no list gets the one code that no item has.
    absent = len(items.dictionary)
    translation = pc.index_in(arm.dictionary, items.dictionary).fill_null(pa.scalar(absent))
    chosen = np.asarray(translation)[np.asarray(arm.indices)]

    lengths = np.diff(offsets)
    first = codes[: lengths[0]]
    if (lengths == len(first)).all() and np.array_equal(codes[len(first) :], codes[: -len(first)]):
        if len(np.unique(first)) < len(first):
            raise BadValueError(0, _REPEATED)
        position_of_code = np.full(absent + 1, -1)
        position_of_code[first] = np.arange(len(first))
        positions = position_of_code[chosen]
    else:
        positions = _positions_in_varied_lists(offsets, codes, chosen, absent)

    if (positions < 0).any():
        row = int(np.argmax(positions < 0))
        raise BadValueError(row, f"expected the list to hold the row's arm, {arm[row].as_py()!r}")
    return make_lists(offsets, items), positions


def _positions_in_varied_lists(
    offsets: NDArray[Any], codes: NDArray[Any], chosen: NDArray[Any], code_count: int
) -> NDArray[np.int64]:
    row = np.repeat(np.arange(len(chosen)), np.diff(offsets))
    pairs = np.sort(row * code_count + codes)
    with relocating(lambda pair: pairs[pair] // code_count):
        require(pairs[1:] != pairs[:-1], _REPEATED)
    hits = np.flatnonzero(codes == chosen[row])
    positions = np.full(len(chosen), -1)
    positions[row[hits]] = hits - offsets[row[hits]]
    return positions


def read_probabilities(
    column: Column,
    arms: Column,
    positions: NDArray[np.int64],
    propensity: NDArray[np.float64],
    unlisted: NDArray[np.float64] | float,
) -> Column:
    """`unlisted` is the probability of the arms that a row leaves to its catalogue."""
    offsets, items = read_lists(column, _EXPECTED_PROBABILITIES)
    require(
        offsets[1:] == np.asarray(arms.offsets)[1:], "expected one probability for each of the arms"
    )
    with relocating(row_of_item(offsets)):
        values = NumberReader().read("items", items, _EXPECTED_PROBABILITIES, at_most_one=True)
        if not (values.min() >= 0 and values.max() <= 1):
            require((values >= 0) & (values <= 1), _EXPECTED_PROBABILITIES)
    sums = np.add.reduceat(values, offsets[:-1]) + unlisted
    require(np.abs(sums - 1) <= _SUM_TOLERANCE, "expected probabilities that sum to 1")

    listed = values[offsets[:-1] + positions]
    agrees = _equal_but_for_rounding(listed, propensity)
    if not agrees.all():
        row = int(agrees.argmin())
        raise BadValueError(
            row,
            f"it gives the row's arm {listed[row]}, but the propensity is {propensity[row]}; "
            "expected them to agree, with the probabilities in the order of the arms",
        )
    return make_lists(offsets, pa.array(values))


def _equal_but_for_rounding(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.bool_]:
    slack = _RELATIVE_TOLERANCE * b
    gap = np.abs(a - b)
    equal = gap <= slack
    for decimals in _PRINTED_DECIMALS:
        if equal.all():
            break
        off_grid = np.minimum(np.abs(a - a.round(decimals)), np.abs(b - b.round(decimals)))
        equal |= (off_grid <= slack / 100) & (gap <= 0.5 * 10.0**-decimals + slack)
    return equal
