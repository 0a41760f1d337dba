"""Turns a chunk of raw columns into a batch, or names a value that is wrong."""

import base64
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic_core import from_json

from propense.log.format import CATALOGUE_PREFIX
from propense.log.read.batch import NO_UNIT, Batch, Hashes
from propense.log.read.chunk import Chunk
from propense.log.read.hashes import hash_ids
from propense.log.read.query import PROBABILITY_PREFIX, Query
from propense.log.read.split import Split
from propense.log.values.context import (
    in_slots,
    parse_list,
    read_arm_features,
    read_context,
    read_slots,
)
from propense.log.values.distinct import distinct, is_text, plain
from propense.log.values.ids import has_id, optional_ids, read_ids, shortened
from propense.log.values.json_cells import make_lists, to_column
from propense.log.values.lookalikes import appearance, shown_apart
from propense.log.values.metrics import read_metric
from propense.log.values.numbers import NumberReader
from propense.log.values.own_fields import read_own_fields
from propense.log.values.refusals import (
    BadValueError,
    Column,
    relocating,
    require,
    require_present,
    row_of_item,
)
from propense.log.values.shelves import read_shelves
from propense.log.values.spellings import Spellings
from propense_policies.features.fields import fields_of

_EXPECTED_PROPENSITY = "expected the probability of the logged arm, above 0 and at most 1"
_EXPECTED_ARMS = 'expected a list of the eligible arms, such as ["a", "b"]'
_EXPECTED_PROBABILITIES = "expected a list of numbers from 0 to 1, such as [0.25, 0.75]"
_REPEATED = "expected each arm only once"
# Wide enough for 0.33 three times.
_SUM_TOLERANCE = 0.0101
# Wide enough for float32, and for six significant digits.
_RELATIVE_TOLERANCE = 1e-5
_PRINTED_DECIMALS = range(2, 13)
_MAX_CATALOGUE_BYTES = 512 * 1024 * 1024


class _Range(NamedTuple):
    """The numbers that a field may hold."""

    advice: str
    contains: Callable[[Any], Any] = np.isfinite
    at_most_one: bool = False


_PROBABILITY = _Range("expected a probability from 0 to 1", lambda p: (p >= 0) & (p <= 1), True)
_VERSION = _Range("expected a version number")
# The fields of a batch that hold one number.
_NUMBERS = {
    "propensity": _Range(_EXPECTED_PROPENSITY, lambda p: (p > 0) & (p <= 1), True),
    "reward": _Range("expected a finite number (0 for a decision that earned nothing)"),
    "reward_low": _Range("expected a finite number"),
    "reward_high": _Range("expected a finite number"),
    "metric": _Range("expected a finite number (0 where there was none)"),
    "floor": _PROBABILITY,
    "weight": _Range("expected a finite number"),
}


def validate(chunk: Chunk, query: Query, numbers: NumberReader, spellings: Spellings) -> Batch:
    """The batch of a chunk whose times have been read."""

    def read(field: str, allowed: _Range) -> NDArray[np.float64]:
        with chunk.checking(field) as column:
            values = numbers.read(field, column, allowed.advice, at_most_one=allowed.at_most_one)
            require(allowed.contains(values), allowed.advice)
        return values

    with chunk.checking("arm") as column:
        arm = spellings.note("arm", column, untyped=chunk.untyped)
    fields: dict[str, Any] = {
        name: read(name, _NUMBERS[name]) for name in _NUMBERS if name in chunk.columns
    }
    if query.split:
        with chunk.checking("arm"):
            fields["propensity"] = _stated_propensities(arm, query.split)
    if "reward_low" in fields and "reward_high" in fields:
        with chunk.checking("reward_high"):
            require(fields["reward_low"] < fields["reward_high"], "expected more than reward_low")
    if "arms" in chunk.columns:
        with chunk.checking("arms") as column:
            fields |= _read_arms(column, arm, spellings, chunk.untyped)
    else:
        fields["arm"] = spellings.shorten(arm)
    if "catalogue" in chunk.columns:
        fields |= _read_catalogues(chunk)
    if "signals" in chunk.columns:
        fields |= read_shelves(chunk, fields["arms"])
    if "probabilities" in chunk.columns:
        with chunk.checking("probabilities") as column:
            fields["probabilities"] = _read_probabilities(column, fields)
    if "decision_id" in chunk.columns:
        with chunk.checking("decision_id") as column:
            fields["decision_id"] = read_ids(column, untyped=chunk.untyped)
    if "metrics" in chunk.columns and query.metric:
        fields |= read_metric(chunk, query.metric)
    if "unit" in chunk.columns:
        with chunk.checking("unit") as column:
            if query.to_teach:
                fields["unit_id"] = optional_ids(column, untyped=chunk.untyped)
            else:
                fields["unit"] = _read_units(column, chunk.untyped)
    if query.holdout:
        fields["held_out"] = np.asarray(chunk.columns["held_out"])
        if "is_shown" in chunk.columns:
            fields["weight"] = np.asarray(chunk.columns["is_shown"]).astype(np.float64)
        has_versions = "version" in chunk.columns
        fields["version"] = read("version", _VERSION) if has_versions else np.zeros(len(chunk.rows))
    if query.own_fields:
        fields |= read_own_fields(chunk, query, numbers, fields)
    if "timestamp" in query.fields:
        fields["timestamp"] = chunk.columns.get("timestamp")
    fields |= {"context": read_context(chunk, numbers), "arm_features": read_arm_features(chunk)}
    if (slots := read_slots(chunk)) is not None:
        fields["slot"] = slots
        if "context" in query.fields:
            fields["context"] = in_slots(chunk, fields["context"], slots)
    columns = {n: read(PROBABILITY_PREFIX + n, _PROBABILITY) for n in query.probability_columns}
    return Batch(chunk.source, chunk.rows, chunk.experiment, probability_columns=columns, **fields)


def _stated_propensities(arm: Column, split: Split) -> NDArray[np.float64]:
    shares = np.array([*map(split.share_of, arm.dictionary.to_pylist())])[np.asarray(arm.indices)]
    if not shares.all():
        name = arm[row := int(shares.argmin())].as_py()
        advice = f"expected an arm that has a share in {split}"
        if alike := [one for one in split.shares if appearance(one) == appearance(name)]:
            advice += ". If {} is {}, spell them alike".format(*shown_apart(name, alike[0]))
        raise BadValueError(row, advice)
    return np.asarray(shares)


def _read_units(column: Column, untyped: bool) -> Hashes | None:
    if column.null_count == len(column):
        return None
    if not len(rows := np.flatnonzero(has_id(column, untyped=untyped))):
        return None
    hashes = np.full(len(column), NO_UNIT, np.uint64)
    with relocating(rows.item):
        hashes[rows] = hash_ids(read_ids(column.take(rows), untyped=untyped))
    return hashes


def _read_lists(
    column: Column, advice: str, parse: Callable[[str, str], list[Any]] = parse_list
) -> tuple[NDArray[np.int32], Column]:
    """The offsets, from 0, and the items of a column in which no list is missing or empty."""
    column = plain(column)
    require_present(column, advice)
    if is_text(column):
        lists = distinct(column).map(lambda text: parse(text, advice))
        with relocating(lists.first_row):
            column = to_column(lists.values).take(lists.index)
    if not isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        raise BadValueError(0, advice)
    lengths = np.asarray(column.value_lengths())
    require(lengths > 0, advice)
    offsets = np.zeros(len(lengths) + 1, dtype=np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets, column.flatten()


def _parse_arms(text: str, advice: str) -> list[Any]:
    """A list in a CSV cell, with 2.0 kept as it is spelled."""

    def parse_float(number: str) -> str | float:
        return float(number) if shortened(number) == number else number

    return parse_list(text, advice, parse_float if ".0" in text else None)


def _read_arms(column: Column, arm: Column, spellings: Spellings, untyped: bool) -> dict[str, Any]:
    """Each row's arm, its list of arms, and the position of the one in the other."""
    offsets, items = _read_lists(column, _EXPECTED_ARMS, _parse_arms if untyped else parse_list)
    with relocating(row_of_item(offsets)):
        items = spellings.note("arms", items, untyped=untyped)
    arm, items = spellings.shorten(arm), spellings.shorten(items)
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
        advice = f"expected the list to hold the row's arm, {arm[row].as_py()!r}"
        if twins := spellings.twins.get(shortened(arm[row].as_py())):
            advice += f". The log has both {twins[0]!r} and {twins[1]!r}, so they are two arms; "
            advice += "if they are one, spell them alike"
        raise BadValueError(row, advice)
    return {"arm": arm, "arms": make_lists(offsets, items), "arm_position": positions}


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


def _read_catalogues(chunk: Chunk) -> dict[str, Any]:
    """Each row's catalogue, or {} if it lists all its arms, and an unlisted arm's probability."""

    def catalogue(digest: str | None) -> dict[str, Any]:
        try:
            return _unpacked(chunk.labels[CATALOGUE_PREFIX + digest.encode()]) if digest else {}
        except (KeyError, ValueError, TypeError, zlib.error):
            advice = "the file's metadata lacks this catalogue; use the archiver's own file"
            raise ValueError(advice) from None

    with chunk.checking("catalogue") as column:
        catalogues = distinct(column.cast(pa.string())).map(catalogue)
    other = np.asarray(chunk.columns["other_probability"].fill_null(0.0))
    return {"catalogue": catalogues, "other_probability": other}


@lru_cache(maxsize=4)
def _unpacked(encoded: bytes) -> dict[str, Any]:
    packed = base64.b64decode(encoded)
    catalogue = dict(from_json(zlib.decompressobj().decompress(packed, _MAX_CATALOGUE_BYTES)))
    return {arm: fields_of(features) for arm, features in catalogue.items()}


def _read_probabilities(column: Column, fields: dict[str, Any]) -> Column:
    """The lists of probabilities, checked against the fields that were read before."""
    offsets, items = _read_lists(column, _EXPECTED_PROBABILITIES)
    same_length = offsets[1:] == np.asarray(fields["arms"].offsets)[1:]
    require(same_length, "expected one probability for each of the arms")
    with relocating(row_of_item(offsets)):
        values = NumberReader().read("items", items, _EXPECTED_PROBABILITIES, at_most_one=True)
        if not (values.min() >= 0 and values.max() <= 1):
            require(_PROBABILITY.contains(values), _EXPECTED_PROBABILITIES)
    sums = np.add.reduceat(values, offsets[:-1])
    if catalogues := fields.get("catalogue"):
        sizes = np.array(list(map(len, catalogues.values)))[catalogues.index]
        sums += fields["other_probability"] * (sizes - np.diff(offsets))
    require(np.abs(sums - 1) <= _SUM_TOLERANCE, "expected probabilities that sum to 1")

    listed, propensity = values[offsets[:-1] + fields["arm_position"]], fields["propensity"]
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
