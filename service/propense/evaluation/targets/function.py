"""The user's own function as a target."""

import importlib
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from propense.domain.errors import SpecError
from propense.evaluation.pipeline.block import Block
from propense.evaluation.targets.base import Target, TargetChoice
from propense_policies.arrays import NO_ARM, Floats, in_use, pick
from propense_policies.features.fields import by_position
from propense_policies.visits import Features, features_of, ids_of


@dataclass(frozen=True)
class Visits:
    """Consecutive decisions as they looked before an arm was drawn.

    Each list has one entry for each decision. Entries may be shared, so do not change them.
    """

    contexts: list[dict[str, Any]]
    arms: list[list[str]]
    arm_features: list[list[dict[str, Any]]]  # in the order of `arms`

    def __len__(self) -> int:
        return len(self.contexts)


PolicyFunction = Callable[[Visits], ArrayLike | Sequence[ArrayLike]]


@dataclass(frozen=True)
class FunctionTarget(Target):
    """A policy that is a Python function from visits to probabilities."""

    spec: str
    function: PolicyFunction

    @classmethod
    def load(cls, spec: str) -> "FunctionTarget":
        module, _, name = spec.removeprefix("python:").partition(":")
        if not module or not name:
            raise SpecError(spec, "expected python:MODULE:FUNCTION")
        # A console script, unlike `python`, does not look in the working directory.
        if str(Path.cwd()) not in sys.path:
            sys.path.insert(0, str(Path.cwd()))
        try:
            return cls(spec, getattr(importlib.import_module(module), name))
        except Exception as error:
            raise SpecError(spec, f"cannot load it: {type(error).__name__}: {error}") from error

    def choose(self, block: Block) -> TargetChoice:
        visits = _visits(block)
        try:
            returned = self.function(visits)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            problem = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
            raise SpecError(self.spec, f"the function raised {problem}") from error
        eligible = np.broadcast_to(block.arms != NO_ARM, (len(block), block.arms.shape[1]))
        distribution = np.zeros(eligible.shape)
        distribution[eligible] = self._flattened(returned, visits)
        sums = distribution.sum(axis=1, keepdims=True)
        valid = (distribution >= 0).all(axis=1) & (np.abs(sums[:, 0] - 1) <= 1e-4)
        if not valid.all():
            row = int(valid.argmin())
            found = distribution[row, eligible[row]][:10].tolist()
            problem = f"it returned {found}; expected probabilities of 0 or more that sum to 1"
            raise SpecError(self.spec, problem)
        return TargetChoice.of(block, distribution / sums)

    def _flattened(self, returned: Any, visits: Visits) -> Floats:
        try:
            if [len(row) for row in returned] == [len(arms) for arms in visits.arms]:
                return np.concatenate(returned, dtype=np.float64).reshape(
                    sum(map(len, visits.arms))
                )
        except (TypeError, ValueError):
            pass
        raise SpecError(
            self.spec,
            "the function must return a row for each visit, with a probability for each of "
            "that visit's arms",
        )


def _visits(block: Block) -> Visits:
    visits = block.visits
    used_contexts, context_of = in_use(visits.context_of, len(visits.contexts))
    used_items, candidates = in_use(visits.candidates, len(visits.items))
    items = pick(visits.items, used_items)
    widths = (candidates != NO_ARM).sum(axis=1).tolist()

    def by_row(of_items: Sequence[Any]) -> list[list[Any]]:
        rows = np.fromiter(of_items, object, len(of_items))[candidates].tolist()
        if visits.is_padded:
            rows = [row[:width] for row, width in zip(rows, widths, strict=True)]
        return list(rows * (len(block) // len(rows)))

    contexts = _spread(pick(visits.contexts, used_contexts))
    return Visits(
        [contexts[place] for place in context_of.tolist()],
        by_row(ids_of(items)),
        by_row(_spread(features_of(items))),
    )


def _spread(rows: Sequence[Features]) -> list[dict[str, Any]]:
    """A copy of each, with a field for each item of a list."""
    has_lists = list in {type(value) for row in rows for value in row.values()}
    return list(map(by_position, rows) if has_lists else map(dict, rows))
