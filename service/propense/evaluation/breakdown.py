"""Splits rows by the value of one context field."""

import json
from collections import Counter
from collections.abc import Iterable

import numpy as np

from propense.domain.errors import LogError
from propense.evaluation.block import Block
from propense_policies.arrays import Ints, in_use

MAX_SEGMENTS = 20
_MAX_COUNTED = 100_000
_MISSING, _OTHER = "(missing)", "(other)"


class Breakdown:
    """The segments of a log: one for each common value of a field, and one for the rest."""

    def __init__(self, field: str, blocks: Iterable[Block]) -> None:
        self._field = field
        counts: Counter[str] = Counter()
        for block in blocks:
            values, value_of = self._values(block)
            for value, rows in zip(values, np.bincount(value_of).tolist(), strict=True):
                counts[value] += rows
            if len(counts) > _MAX_COUNTED:
                counts = Counter(dict(counts.most_common(_MAX_COUNTED // 2)))
        if set(counts) == {_MISSING}:
            raise LogError(
                f"--by {field}: no row's context has that field; if it is a column of the log, "
                f"add --context {field}"
            )
        self._named = {value for value, _ in counts.most_common(MAX_SEGMENTS)}
        self.segment_count = min(len(counts), MAX_SEGMENTS + 1)

    def _values(self, block: Block) -> tuple[list[str], Ints]:
        contexts = block.visits.contexts
        used, value_of = in_use(block.visits.context_of, len(contexts))
        values = [contexts[place].get(self._field, _MISSING) for place in used.tolist()]
        return [_as_text(value) for value in values], value_of

    def split(self, block: Block) -> dict[str, Ints]:
        values, value_of = self._values(block)
        places: dict[str, int] = {}
        segment_of = np.array(
            [places.setdefault(v if v in self._named else _OTHER, len(places)) for v in values]
        )[value_of]
        return {value: np.flatnonzero(segment_of == place) for value, place in places.items()}


def _as_text(value: str | bool | float) -> str:
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
