"""A first, light pass over a log, for what must be known before any row is scored."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from propense.errors import LogError
from propense.log.reading import Batch


@dataclass
class Survey:
    rows_by_source: Counter[str] = field(default_factory=Counter)
    played: set[str] = field(default_factory=set)
    experiment: str | None = None

    @property
    def rows(self) -> int:
        return self.rows_by_source.total()


def survey_log(batches: Iterable[Batch]) -> Survey:
    survey = Survey()
    experiments: set[str | None] = set()
    for batch in batches:
        experiments.add(batch.experiment)
        survey.rows_by_source[batch.source] += len(batch)
        used = np.flatnonzero(np.bincount(np.asarray(batch.arm.indices)))
        survey.played.update(map(str, batch.arm.dictionary.take(used).to_pylist()))
    if len(experiments) > 1:
        names = ", ".join(sorted(name or "(unnamed)" for name in experiments)[:20])
        raise LogError(
            f"the log holds {len(experiments)} experiments ({names}), whose rows cannot be "
            "pooled; choose one with --experiment NAME"
        )
    [survey.experiment] = experiments
    return survey
