"""A log's rows as the examples that a live experiment can be taught."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

from pydantic_core import to_json

from propense.domain import limits
from propense.domain.errors import LogError
from propense.log.read.batch import Batch
from propense.log.read.query import Query
from propense.log.values.distinct import distinct
from propense.log.values.times import is_real_time

FIELDS = frozenset({"context", "arm_features", "timestamp", "decision_id", "unit"})
_LONGEST = dict.fromkeys(("arm", "slot", "unit"), limits.ID_LENGTH) | {
    "id": limits.EXAMPLE_ID_LENGTH
}


def examples_in(batches: Iterable[Batch], query: Query) -> Iterator[dict[str, Any]]:
    """Each row as an example, with an id that is the same at every read, even if the log grows.

    A row without a `decision_id` is known by its file's arms, propensities and rewards up to there,
    since different logs can have rows that are alike. Other columns depend on the options.
    """
    source, so_far, experiments = "", hashlib.blake2b(), set()
    for batch in batches:
        experiments.add(batch.experiment)
        if len(experiments) > 1:
            names = " and ".join(sorted(name or "(unnamed)" for name in experiments))
            raise LogError(f"the log holds the experiments {names}; choose one with --experiment")
        if batch.decision_id is None and query.filters_by_time:
            raise LogError(
                f"{batch.source} has no decision ids, so rows that are picked by --since or "
                "--until could be taught twice; give --column decision_id=NAME, or teach it whole"
            )
        if batch.source != source:
            source, so_far = batch.source, hashlib.blake2b(digest_size=16)
        ids = repeat(None) if batch.decision_id is None else batch.decision_id.to_pylist()
        rows = zip(_examples(batch), ids, batch.propensity.tolist(), batch.rows, strict=False)
        for example, given, propensity, row in rows:
            if not given:
                logged = None if query.split else propensity
                so_far.update(to_json([example["arm"], logged, example["reward"]]))
            example["id"] = given or so_far.hexdigest()
            for field, longest in _LONGEST.items():
                if len(example.get(field) or "") > longest:
                    raise LogError(
                        f"{source}, row or line {row}: its {field} has over {longest:,} "
                        "characters, which is more than the service takes"
                    )
            yield example


def _examples(batch: Batch) -> Iterator[dict[str, Any]]:
    arms, nothing = distinct(batch.arm).per_row(), [None] * len(batch)
    columns: dict[str, Any] = {"arm": arms, "reward": batch.reward.tolist()}
    if batch.weight is not None:
        columns["weight"] = batch.weight.clip(max=limits.EXAMPLE_WEIGHT).tolist()
    if batch.context:
        columns["context"] = batch.context.per_row()
    if batch.slot:
        columns["slot"] = batch.slot.per_row()
    if batch.unit_id is not None:
        columns["unit"] = batch.unit_id.to_pylist()
    if batch.timestamp is not None and is_real_time(int(batch.timestamp[0])):
        columns["time_s"] = (batch.timestamp / 1e6).tolist()
    own, listed = (
        one.per_row() if one else nothing for one in (batch.arm_features, batch.catalogue)
    )
    columns["features"] = [
        (first or {}).get(arm) or (second or {}).get(arm)
        for arm, first, second in zip(arms, own, listed, strict=True)
    ]
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
