"""Finds a column by which someone else's log seems to have been randomised, such as a user's id."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from propense.domain.errors import LogError
from propense.evaluation.pipeline.stream import Log, no_progress
from propense.log.read.batch import Batch
from propense.log.read.reading import LogReader

_CELLS_READ = 500_000
_LEAST_IDS = 10
_LEAST_SURPRISE = 25.0  # −log of the chance that independent draws would keep their arms so


def column_that_keeps_its_arm(log: Log) -> str | None:
    """A column or a context's field, among the log's first rows, whose values never change arm."""
    if log.query.by_unit or log.survey.is_own:
        return None
    columns = {**log.query.columns, "context": ""}
    of_context = replace(log.query, fields=frozenset({"context"}))
    for query in (replace(of_context, columns=columns, context_columns=("*",)), of_context):
        with suppress(LogError):  # It has no other column, or one that no context could hold.
            batch = next(LogReader(log.source, log.spellings).read(query, no_progress))
            if found := _field_that_keeps_its_arm(batch):
                return found
    return None


def _field_that_keeps_its_arm(batch: Batch) -> str | None:
    if batch.context is None:
        return None
    arms, surprises = np.asarray(batch.arm.indices).tolist(), -np.log(batch.propensity)
    # An arm's own attributes never change arm either, but have no more values than there are arms.
    least_ids = max(_LEAST_IDS, 2 * len(set(arms)))
    contexts = batch.context.values
    if len(contexts) < least_ids:
        return None
    arm_of: defaultdict[str, dict[object, int]] = defaultdict(dict)
    surprise: defaultdict[str, float] = defaultdict(float)
    changing = set()
    rows = zip(batch.context.index.tolist(), arms, surprises.tolist(), strict=True)
    for place, arm, nats in islice(rows, _CELLS_READ // max(len(contexts[0]), 1)):
        for name, value in contexts[place].items():
            if name in changing or isinstance(value, list):
                continue
            if value not in arm_of[name]:
                arm_of[name][value] = arm
            elif arm_of[name][value] == arm:
                surprise[name] += nats
            else:
                changing.add(name)
    kept = [name for name in surprise if name not in changing and len(arm_of[name]) >= least_ids]
    best = max(kept, key=surprise.__getitem__, default=None)
    return best if best and surprise[best] > _LEAST_SURPRISE else None
