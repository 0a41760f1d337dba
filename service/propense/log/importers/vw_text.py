"""Vowpal Wabbit's text format for contextual bandits: an example on a line, or on several (ADF)."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

from propense.domain import limits
from propense.domain.errors import LogError
from propense.log.importers.action_names import action_names, kept_apart
from propense.log.importers.records import Numbered, Record, RecordChunks, refuse_mappings
from propense.log.read.batch import MAX_BYTES, MAX_ROWS
from propense.log.read.chunk import Chunk
from propense.log.read.files import LogFile
from propense.log.read.lines import open_lines
from propense.log.read.query import Query
from propense.log.read.selection import Selection

_NAMES = {"arm": "action", "propensity": "probability", "reward": "cost", "arms": "actions"}
_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?"
_IS_NUMBER = re.compile(_NUMBER, re.ASCII).fullmatch
_LABEL = re.compile(rf"([^\s:]+):({_NUMBER}):({_NUMBER})", re.ASCII)
# A label whose probability cannot be the seconds of a time of day, in a file separated by bars.
_SIGN = re.compile(
    rf"[^|,;{{]*?[^\s:]:{_NUMBER}:(?:0?\.\d+|1(?:\.0*)?|[\d.]+[eE]-\d+)(?:[ \t][^|,;]*)?\|"
)
_EXPECTED = "expected ACTION:COST:PROBABILITY | FEATURES, such as 1:-1:0.5 | age:3 ios"
_LINES_TO_TELL_FORM = 20_000


class _Line(NamedTuple):
    number: int
    actions: list[str]  # that it names, or `shared`
    label: tuple[str, float, float] | None  # action, cost, probability
    tag: str
    features: str

    @property
    def is_shared(self) -> bool:
        return self.actions == ["shared"]


def looks_like_vw(head: str) -> bool:
    lines = [line[:1000] for line in head.lstrip().splitlines()]
    return bool(lines) and "|" in lines[0] and any(map(_SIGN.match, lines))


def read_vw_text(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    with open_lines(file) as lines:
        source, query = lines.source, selection.query
        refuse_mappings(source, "Vowpal Wabbit's text format", query)
        parsed = (_parse(text, number, source) for number, text in lines.numbered())
        start = list(islice(parsed, _LINES_TO_TELL_FORM))
        is_multiline = _is_multiline(start)
        everything = chain(start, parsed)
        examples = _groups(everything) if is_multiline else ([one] for one in everything if one)
        chunks, size = RecordChunks(lines, query, file.experiment, _NAMES), 0
        records: list[Numbered] = []
        has_shared = False
        for example in examples:
            if has_shared and not example[0].is_shared:
                raise LogError(
                    f"{source}, line {example[0].number}: this example has no `shared` line, where "
                    "those above have. Remove the empty line before it if that splits an example, "
                    "or else add `shared |`"
                )
            has_shared = example[0].is_shared
            if is_multiline:
                record = _multiline(example, source, query)
            else:
                record = _single(example[0], source, query)
            if record is None:
                selection.skipped["unlabelled"] += 1
                continue
            records.append((example[0].number, record))
            size += sum(len(line.features) for line in example)
            if len(records) == MAX_ROWS or size > MAX_BYTES / 8:
                yield chunks.of(records)
                records, size = [], 0
        if records:
            yield chunks.of(records)


def _parse(text: str, number: int, source: str) -> _Line | None:
    """A line, or None for an empty one."""

    def refusal(problem: str) -> LogError:
        return LogError(f"{source}, line {number}: {problem}; {_EXPECTED}")

    if not text.strip():
        return None
    head, bar, features = text.partition("|")
    words, tag = head.split(), ""
    if not bar:
        raise refusal(f"found {text.strip()[:40]!r}, which has no bar")
    if words[:1] in (["ccb"], ["slates"], ["ca"]):
        raise refusal(f"{words[0]!r} examples are not read from text, so use their DSJSON")
    touches_bar = bool(words) and not head[-1].isspace()
    is_tag = touches_bar and words[-1] != "shared" and words[-1].count(":") != 2
    if is_tag or (words and words[-1].startswith("'")):
        tag = words.pop().removeprefix("'")
    actions, labels = [], []
    for word in words:
        if label := _LABEL.fullmatch(word):
            labels.append((label[1], float(label[2]), float(label[3])))
        elif not (word.isdecimal() or words == ["shared"]):
            raise refusal(f"found {word[:40]!r} before the bar")
        actions.append(label[1] if label else word)
    if len(labels) > 1:
        raise refusal("it has the costs of several actions, where a bandit's log has one")
    return _Line(number, actions, labels[0] if labels else None, tag, features)


def _groups(lines: Iterable[_Line | None]) -> Iterator[list[_Line]]:
    """The lines between empty ones. One that is longer than any example can be is cut there."""
    for is_example, group in groupby(lines, key=bool):
        if is_example:
            yield list(islice(filter(None, group), limits.CATALOGUE + 2))


def _is_multiline(start: list[_Line | None]) -> bool:
    groups = list(_groups(start))
    if any(line.is_shared for group in groups for line in group):
        return True
    labels = [sum(line.label is not None for line in group) for group in groups]
    return max(map(len, groups), default=0) > 1 and max(labels) == 1


def _single(line: _Line, source: str, query: Query) -> Record | None:
    if line.is_shared:
        raise LogError(f"{source}, line {line.number}: it is `shared`, but those above are not ADF")
    if line.label is None:
        return None
    arm, cost, probability = line.label
    record: Record = {"arm": arm, "reward": 0.0 - cost, "propensity": probability}
    if len(line.actions) > 1:
        record["arms"] = line.actions
    if query.wants("context"):
        record["context"] = parse_features(line.features)
    return record


def _multiline(lines: list[_Line], source: str, query: Query) -> Record | None:
    shared, actions = (lines[0], lines[1:]) if lines[0].is_shared else (None, lines)
    labelled = [(place, line.label) for place, line in enumerate(actions) if line.label]
    if (
        not 0 < len(actions) <= limits.CATALOGUE
        or labelled[1:]
        or any(a.is_shared for a in actions)
    ):
        raise LogError(
            f"{source}, line {lines[0].number}: expected any `shared` line, then a line for each "
            f"of up to {limits.CATALOGUE:,} actions, one with a label, and then an empty line"
        )
    if not labelled:
        return None
    [(chosen, (_, cost, probability))] = labelled
    if len(actions) == 1 and probability < 1:
        raise LogError(
            f"{source}, line {actions[0].number}: an example's only action has the probability "
            f"{probability:g}; remove any empty line that splits the example"
        )
    names = action_names([line.tag for line in actions], [line.features for line in actions])
    arms = kept_apart(names)
    if query.to_teach:  # Teaching weighs no row, so the chosen copy of a tag can bear that tag.
        first = arms.index(names[chosen])
        arms[first], arms[chosen] = arms[chosen], arms[first]
    record: Record = {"arm": arms[chosen], "reward": 0.0 - cost, "propensity": probability}
    if query.wants("context"):
        record["context"] = parse_features(shared.features if shared else "")
    if query.wants("arm_features"):
        features = (parse_features(line.features) for line in actions)
        record["arm_features"] = dict(zip(arms, features, strict=True))
    return record | {"arms": arms}


def parse_features(text: str) -> dict[str, Any]:
    """The fields of what follows a line's first bar.

    `age:3` is a number, `plan=pro` and `plan:pro` are text, and a bare `ios` is true. A namespace
    is the start of its fields' names. A name that recurs gives a sum, or tags.
    """
    found: dict[str, list[Any]] = {}
    for segment in text.split("|"):
        words, prefix, scale = segment.split(), "", 1.0
        if words and not segment[0].isspace():
            namespace, _, factor = words.pop(0).partition(":")
            prefix, scale = (
                namespace and f"{namespace}.",
                float(factor) if _IS_NUMBER(factor) else 1,
            )
        for place, word in enumerate(words):
            name, value = _feature(word, scale)
            found.setdefault(prefix + (name or str(place)), []).append(value)
    return {name: _joined(values) for name, values in found.items()}


def _feature(word: str, scale: float) -> tuple[str, Any]:
    name, colon, value = word.rpartition(":")
    if colon and _IS_NUMBER(value):
        return name, float(value) * scale
    if colon and value.lower() == "nan":
        return name, 0.0  # as Vowpal Wabbit reads it
    name, _, value = word.partition("=" if "=" in word else ":")
    return (name, value) if name and value else (word, True if scale == 1 else scale)


def _joined(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    return list(map(str, values)) if str in map(type, values) else sum(values)
