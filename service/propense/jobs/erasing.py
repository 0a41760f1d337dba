"""The learner's part in erasing units, and in the retention period."""

import asyncio
from collections.abc import Collection, Iterator

import numpy as np

from propense.jobs.fitting import Fitting
from propense.store.learning.auto_format import mentioned_in
from propense.store.learning.learned import LearnedModels
from propense_policies.visits import Features


async def forget(
    models: LearnedModels, fitting: Fitting, units: Collection[int], before_s: float
) -> None:
    """Drops these units' examples and all older ones, and any value that only they had."""
    models.is_erasing = True
    models.sole_units.erase(units, models.linear.context)
    auto, examples = models.auto, models.auto.examples
    is_gone = np.isin(examples.units, list(units)) | (examples.rows["time_s"] < before_s)
    if not len(places := np.flatnonzero(is_gone)):
        return
    theirs = {value for place in places.tolist() for value in _values(examples.contexts[place])}
    examples.drop(places)
    await fitting.finish(auto)
    unshared = mentioned_in(auto.fit, theirs)
    for context in examples.contexts:
        if not unshared:
            break
        unshared.difference_update(_values(context))
    if unshared:
        auto.fit = await asyncio.to_thread(auto.fit_anew())


def _values(fields: Features) -> Iterator[str | float]:
    """Each text, tag and single number among some fields: all that a model may have a level for."""
    for value in fields.values():
        if isinstance(value, str | int | float):
            yield value
        elif isinstance(value, list) and isinstance(value[0], str | int):
            yield from value
