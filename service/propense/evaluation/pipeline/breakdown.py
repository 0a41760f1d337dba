"""Splits rows by the values of context fields. A row with several tags is in each tag's part."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from propense.domain.errors import LogError
from propense.evaluation.pipeline.bins import Bins, thinned
from propense.evaluation.pipeline.block import Block
from propense.evaluation.pipeline.stream import Log
from propense.log.read.header import fold
from propense_policies.arrays import Ints, in_use
from propense_policies.features.fields import by_position
from propense_policies.visits import Features

Value: TypeAlias = str | float
Counts: TypeAlias = dict[str, Counter[Value]]  # for each field, the rows of each value
SegmentKey: TypeAlias = tuple[str, str]  # a field, and the label of some of its values

MAX_SEGMENTS = 20
_MAX_COUNTED = 100_000
_fold = lru_cache(maxsize=4096)(fold)
_MISSING, _OTHER = "(missing)", "(other)"


class Breakdown:
    """The segments of a log, for each of some fields by itself."""

    def __init__(self, counts: Counts) -> None:
        self._fields = {field: _Labels(field, own) for field, own in counts.items()}
        self.segment_count = sum(labels.count for labels in self._fields.values())

    @staticmethod
    def count(fields: Sequence[str], log: Log) -> Counts:
        """The rows of each value, or a summary of them if the values are very many."""
        counts: Counts = {field: Counter() for field in fields}
        with log.blocks() as blocks:
            for block in blocks:
                for field in fields:
                    values, context_of = _values(field, block)
                    for own, rows in zip(values, np.bincount(context_of).tolist(), strict=True):
                        counts[field].update(dict.fromkeys(own, rows))
                    if len(counts[field]) > _MAX_COUNTED:
                        counts[field] = _fewer(counts[field])
        return counts

    def split(self, block: Block) -> dict[SegmentKey, Ints]:
        segments = {}
        for field, labels in self._fields.items():
            values, context_of = _values(field, block)
            members: defaultdict[str, list[int]] = defaultdict(list)
            for place, own in enumerate(values):
                for value in own:
                    members[labels.of(value)].append(place)
            for label, places in members.items():
                is_member = np.bincount(places, minlength=len(values))
                segments[field, label] = np.flatnonzero(is_member[context_of])
        return segments

    def rank(self, field: str, label: str, rows: int) -> tuple[int, int, int, str]:
        """Sorts segments by field, then bins from the lowest, then the rest from the largest."""
        bins = self._fields[field].bin_labels
        place = bins.index(label) if label in bins else len(bins)
        return list(self._fields).index(field), place, -rows, label


class _Labels:
    """One field's segments: bins if it has many numbers, its common values, and all the rest."""

    def __init__(self, field: str, counts: Counter[Value]) -> None:
        if set(counts) == {_MISSING}:
            raise LogError(
                f"--by {field}: no row's context has that field, and no column that --context "
                "can take has a value for it"
            )
        numbers = _numbers(counts)
        self._bins = Bins(numbers) if len(numbers) > MAX_SEGMENTS else None
        self.bin_labels = self._bins.labels if self._bins else []
        texts: Counter[str] = Counter()
        for value, rows in counts.items():
            if isinstance(value, str) or not self._bins:
                texts[_as_text(value)] += rows
        self._named = {text for text, _ in texts.most_common(MAX_SEGMENTS)}
        self.count = len(self.bin_labels) + min(len(texts), MAX_SEGMENTS + 1)

    def of(self, value: Value) -> str:
        if self._bins and not isinstance(value, str):
            return self._bins.label_of(value)
        return text if (text := _as_text(value)) in self._named else _OTHER


def _numbers(counts: Counter[Value]) -> dict[float, int]:
    return {value: rows for value, rows in counts.items() if not isinstance(value, str)}


def _fewer(counts: Counter[Value]) -> Counter[Value]:
    texts = [(value, rows) for value, rows in counts.most_common() if isinstance(value, str)]
    kept = _MAX_COUNTED // 4
    return Counter(dict([*texts[:kept], *thinned(_numbers(counts), kept).items()]))


def _values(field: str, block: Block) -> tuple[list[Iterable[Value]], Ints]:
    """The values of each context in use, and each row's place among those contexts."""
    contexts = block.visits.contexts
    used, context_of = in_use(block.visits.context_of, len(contexts))
    return [_values_in(field, contexts[place]) for place in used.tolist()], context_of


def value_in(context: Features, field: str) -> object:
    """What `--by` finds under this name, or None."""
    value = context.get(field)
    if value is None and "." in field:  # It may be a position in a list.
        value = by_position(context).get(field)
    if value is None:  # A column's name may differ in letter case or spacing.
        value = next((v for name, v in context.items() if _fold(name) == _fold(field)), None)
    return value


def _values_in(field: str, context: Features) -> Iterable[Value]:
    match value_in(context, field):
        case bool(flag):
            return [json.dumps(flag)]
        case str(value) | int(value) | float(value):
            return [value]
        case [str(), *_] as tags:
            return dict.fromkeys(map(str, tags))
        case None:
            return [_MISSING]
    raise LogError(
        f"--by {field}: that field is a list of numbers; name one of them, such as {field}.0"
    )


def _as_text(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0")
