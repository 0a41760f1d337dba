"""Splits rows by the value of one context field. A row with several tags is in each tag's part."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from propense.domain.errors import LogError
from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.stream import Log
from propense.log.read.header import fold
from propense_policies.arrays import Ints, in_use
from propense_policies.features.fields import by_position
from propense_policies.visits import Features

MAX_SEGMENTS = 20
_MAX_COUNTED = 100_000
_fold = lru_cache(maxsize=4096)(fold)
_MISSING, _OTHER = "(missing)", "(other)"


class Breakdown:
    """The segments of a log: one for each common value of a field, and one for the rest."""

    def __init__(self, field: str, counts: Counter[str]) -> None:
        self._field = field
        if set(counts) == {_MISSING}:
            raise LogError(
                f"--by {field}: no row's context has that field; if it is a column of the log, "
                f"add --context {field}"
            )
        self._named = {value for value, _ in counts.most_common(MAX_SEGMENTS)}
        self.segment_count = min(len(counts), MAX_SEGMENTS + 1)

    @staticmethod
    def count(field: str, log: Log) -> Counter[str]:
        """The rows of each value, or of the commoner ones if they are very many."""
        counts: Counter[str] = Counter()
        with log.blocks() as blocks:
            for block in blocks:
                values, context_of = _values(field, block)
                for own, rows in zip(values, np.bincount(context_of).tolist(), strict=True):
                    counts.update(dict.fromkeys(own, rows))
                if len(counts) > _MAX_COUNTED:
                    counts = Counter(dict(counts.most_common(_MAX_COUNTED // 2)))
        return counts

    def split(self, block: Block) -> dict[str, Ints]:
        values, context_of = _values(self._field, block)
        members: defaultdict[str, list[int]] = defaultdict(list)
        for place, own in enumerate(values):
            for value in own:
                members[value if value in self._named else _OTHER].append(place)
        return {
            value: np.flatnonzero(np.bincount(places, minlength=len(values))[context_of])
            for value, places in members.items()
        }


def _values(field: str, block: Block) -> tuple[list[Iterable[str]], Ints]:
    """The values of each context in use, and each row's place among those contexts."""
    contexts = block.visits.contexts
    used, context_of = in_use(block.visits.context_of, len(contexts))
    return [_values_in(field, contexts[place]) for place in used.tolist()], context_of


def _values_in(field: str, context: Features) -> Iterable[str]:
    value = context.get(field)
    if value is None and "." in field:  # It may be a position in a list.
        value = by_position(context).get(field)
    if value is None:  # A column's name may differ in letter case or spacing.
        value = next((v for name, v in context.items() if _fold(name) == _fold(field)), None)
    if not isinstance(value, list):
        return [_MISSING if value is None else _as_text(value)]
    if not isinstance(value[0], str):
        raise LogError(
            f"--by {field}: that field is a list of numbers; name one of them, such as {field}.0"
        )
    return dict.fromkeys(map(str, value))


def _as_text(value: str | bool | float) -> str:
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
