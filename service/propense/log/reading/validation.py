"""Turns a chunk of raw columns into a batch, or names a value that is wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from propense.log.reading.batch import Batch
from propense.log.reading.catalogues import read_catalogues
from propense.log.reading.chunk import Chunk, require
from propense.log.reading.eligible import read_arms, read_probabilities
from propense.log.reading.features import read_arm_features, read_context
from propense.log.reading.ids import encode_ids, read_ids
from propense.log.reading.numbers import NumberReader
from propense.log.reading.query import Query, probability_key

_EXPECTED_PROPENSITY = "expected the probability of the logged arm, above 0 and at most 1"
_EXPECTED_PROBABILITY = "expected a probability from 0 to 1"
_EXPECTED_REWARD = "expected a finite number (0 for a decision that earned nothing)"
_EXPECTED_BOUND = "expected a finite number"


def validate(
    chunk: Chunk, query: Query, numbers: NumberReader, timestamp: NDArray[np.int64] | None
) -> Batch:
    def finite(field: str, advice: str) -> NDArray[np.float64]:
        with chunk.checking(field) as column:
            values = numbers.read(field, column, advice)
            require(np.isfinite(values), advice)
        return values

    def probability(field: str, advice: str, *, zero_allowed: bool) -> NDArray[np.float64]:
        with chunk.checking(field) as column:
            values = numbers.read(field, column, advice, at_most_one=True)
            require((values >= 0 if zero_allowed else values > 0) & (values <= 1), advice)
        return values

    with chunk.checking("arm") as column:
        arm = encode_ids(column, untyped=chunk.untyped)
    propensity = probability("propensity", _EXPECTED_PROPENSITY, zero_allowed=False)
    reward = finite("reward", _EXPECTED_REWARD)

    optional: dict[str, Any] = {}
    if "arms" in chunk.columns:
        with chunk.checking("arms") as column:
            arms, positions = read_arms(column, arm, untyped=chunk.untyped)
        optional.update(arms=arms, arm_position=positions)
        if "probabilities" in chunk.columns:
            unlisted = 0.0
            if catalogues := read_catalogues(chunk):
                other = np.asarray(chunk.columns["other_probability"].fill_null(0.0))
                sizes = np.array([len(catalogue) for catalogue in catalogues.values])
                unlisted = other * (sizes[catalogues.index] - np.diff(arms.offsets))
                optional.update(catalogue=catalogues, other_probability=other)
            with chunk.checking("probabilities") as column:
                optional["probabilities"] = read_probabilities(
                    column, arms, positions, propensity, unlisted
                )
    if "decision_id" in chunk.columns:
        with chunk.checking("decision_id") as column:
            optional["decision_id"] = read_ids(column, untyped=chunk.untyped)
    bounds = {
        field: finite(field, _EXPECTED_BOUND)
        for field in ("reward_low", "reward_high")
        if field in chunk.columns
    }
    if len(bounds) == 2:
        with chunk.checking("reward_high"):
            require(bounds["reward_low"] < bounds["reward_high"], "expected more than reward_low")
    optional.update(bounds)
    if "floor" in chunk.columns:
        optional["floor"] = probability("floor", _EXPECTED_PROBABILITY, zero_allowed=True)
    if "weight" in chunk.columns:
        optional["weight"] = np.asarray(chunk.columns["weight"])

    return Batch(
        source=chunk.source,
        rows=chunk.rows,
        experiment=chunk.experiment,
        arm=arm,
        propensity=propensity,
        reward=reward,
        timestamp=timestamp if "timestamp" in query.fields else None,
        context=read_context(chunk, numbers),
        arm_features=read_arm_features(chunk),
        probability_columns={
            name: probability(probability_key(name), _EXPECTED_PROBABILITY, zero_allowed=True)
            for name in query.probability_columns
        },
        **optional,
    )
