"""A trained model as a target, through the code that serves it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from propense.domain.errors import SpecError
from propense.evaluation.block import Block
from propense.evaluation.targets.base import Choice, Target
from propense_policies.trained.file import ModelFileError, load_model
from propense_policies.trained.model import TrainedModel
from propense_policies.trained.shortlists import Shelf, spread
from propense_policies.visits import NO_ARM, Ints, Item, in_use

_VISITS_AT_ONCE = 64


def read_model(spec: str) -> TrainedModel:
    try:
        return load_model(Path(spec.removeprefix("file:")).read_bytes())
    except OSError as error:
        raise SpecError(spec, f"cannot read it: {error.strerror}") from None
    except ModelFileError as error:
        raise SpecError(spec, f"the model file {error}") from None


class Trained(Target):
    """In two stages each row gets candidate sets of its own, as it would when served."""

    def __init__(self, model: TrainedModel, floor: float) -> None:
        self._model = model
        self._floor = floor
        self._random = np.random.default_rng([*b"candidate sets"])
        self._last: tuple[Sequence[Item], Shelf] | None = None

    def choose(self, block: Block) -> Choice:
        visits = block.situations
        distribution = np.zeros((len(block), visits.candidates.shape[1]))
        for start in range(0, len(block), _VISITS_AT_ONCE):
            some = visits.take(slice(start, start + _VISITS_AT_ONCE))
            used, candidates = in_use(some.candidates, len(some.items))
            excluded = [_absent(row, len(used)) for row in candidates]
            excluded *= len(some) // len(excluded)
            contexts = [some.contexts[place] for place in some.context_of.tolist()]
            shelf = self._shelf([some.items[place] for place in used.tolist()])
            shortlists = shelf.shortlists(contexts, excluded, self._floor, self._random)
            for row, (shortlist, absent) in enumerate(zip(shortlists, excluded, strict=True)):
                odds = np.append(spread(shortlist, len(used), absent), 0.0)  # NO_ARM's is last
                distribution[start + row] = odds[candidates[row % len(candidates)]]
        return Choice.of(block, distribution)

    def _shelf(self, items: list[Item]) -> Shelf:
        if self._last is None or self._last[0] != items:
            self._last = items, Shelf(self._model, items)
        return self._last[1]


def _absent(candidates: Ints, count: int) -> Ints:
    return np.flatnonzero(np.bincount(candidates[candidates != NO_ARM], minlength=count) == 0)
