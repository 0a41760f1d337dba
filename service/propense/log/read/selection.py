"""Keeps the rows that a query asks for: by experiment, by time and by challenger.

Only arms that were drawn by the policy and then shown can be weighed, so other rows are left out.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from threading import Lock
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic_core import to_json

from propense.domain.decision import Source
from propense.domain.errors import LogError
from propense.domain.times import to_microseconds
from propense.domain.verdict import LiveMethod
from propense.log.read.batch import Trial, runs
from propense.log.read.chunk import Chunk
from propense.log.read.header import listing
from propense.log.read.query import Query
from propense.log.values.distinct import Distinct, distinct
from propense.log.values.ids import has_id
from propense.log.values.json_cells import parse_json
from propense.log.values.metrics import definitions_in, guardrails_in
from propense.log.values.numbers import NumberReader
from propense.log.values.refusals import Column, require
from propense.log.values.spellings import Spellings
from propense.log.values.times import TimeReader, format_time

_EXPERIMENTS_REMEMBERED = 1_000
_EXPECTED_VERSION = "expected a version number"
_SOURCES, _METHODS = get_args(Source), get_args(LiveMethod)
_SHOWN = {
    "true": None,
    "1": None,
    "1.0": None,
    "false": "unshown",
    "0": "unshown",
    "0.0": "unshown",
}
_NO_REPEAT = "no_repeat"
LEFT_OUT = {
    "unshown": "never activated",
    "repeat": "repeated for a sticky unit (each counts with its draw)",
    "holdout": "of the holdout",
    "baseline": "of shadow or Apprentice mode",
    "logging_only": "of LoggingOnly mode",
    "unmeasured": "made while the metric was not defined",
    _NO_REPEAT: "not repeated",
    "no_unit": "without a unit",
    "no_holdout": "of versions without both a holdout and others",
}
# What importers pass over.
SKIPPED = {
    "skip_learn": "events marked _skipLearn",
    "no_actions": "events without actions",
    "dropped": "events with a pdrop of 1",
    "unlabelled": "examples without a label",
    "later_slot": "slots after an event's first, whose probabilities depend on the slots before",
}


class Selection:
    """A query's filters during one read. It remembers what it saw, in case nothing is left."""

    def __init__(self, query: Query, experiments: Spellings) -> None:
        self.query = query
        self._spellings = experiments
        limits = np.iinfo(np.int64)
        self._since = to_microseconds(query.since) if query.since else limits.min
        self._until = to_microseconds(query.until) if query.until else limits.max
        self._other_experiments: set[str] = set()
        self._span: tuple[int, int] | None = None
        self._span_lock = Lock()  # Importers run in a thread of their own.
        self.trial: Trial | None = None  # of the rows so far
        self._sought_challenger = False
        self._metrics: set[str] = set()  # that the rows define
        self.left_out: Counter[str] = Counter()  # rows, by the keys of LEFT_OUT
        self.skipped: Counter[str] = Counter()  # by the keys of SKIPPED
        self.in_apprentice_mode = False  # at the end of the last file
        self.baseline_surprise = 0.0  # there too, as `LoggingOnly` measures it
        self.logging_only_times: list[int] = []  # the first and last of those left out, by chunk

    def wants_experiment(self, name: str | None) -> bool:
        """Whether the query wants this experiment. None stands for a file that may have several."""
        if name is None or self.query.experiment in (None, name):
            return True
        if len(self._other_experiments) < _EXPERIMENTS_REMEMBERED:
            self._other_experiments.add(name)
        return False

    def wants_span(self, earliest: int, latest: int) -> bool:
        """Whether these times overlap the query's. They are remembered for a later message."""
        with self._span_lock:
            known = self._span or (earliest, latest)
            self._span = (min(known[0], earliest), max(known[1], latest))
        return latest >= self._since and earliest < self._until

    def apply(self, chunk: Chunk, times: TimeReader) -> Iterator[Chunk]:
        """The wanted rows, in a chunk for each experiment, with its times read as microseconds."""
        for part in self._by_experiment(chunk):
            if "timestamp" in part.columns:
                with part.checking("timestamp", needed=self.query.filters_by_time) as column:
                    read = times.read(column)
                part = replace(part, columns={**part.columns, "timestamp": read})
                if self.query.filters_by_time:
                    self.wants_span(int(read.min()), int(read.max()))
                    part = part.take(np.flatnonzero((read >= self._since) & (read < self._until)))
            if "logging_only" in part.columns and not self.query.to_teach:
                part = self._online(part)
            if self.query.holdout:
                part = self._with_units(self._without(part, "source", _not_served))
            elif self.query.repeats:
                part = self._only(
                    part, np.full(len(part.rows), "source" in part.columns), _NO_REPEAT
                )
                part = self._without(self._without(part, "shown", _unshown), "source", _not_repeat)
            else:
                unwanted = _not_learned if self.query.to_teach else _not_drawn
                part = self._without(self._without(part, "shown", _unshown), "source", unwanted)
            if self.query.metric:
                part = self._measured(part)
            if self.query.challenged and len(part.rows):
                self._sought_challenger = True
                lengths = pc.binary_length(_text(part, "challenger"))
                part = part.take(np.flatnonzero(np.asarray(lengths)))
                if len(part.rows) and not self.query.repeats:
                    self.trial = _trial_of(part, self.trial)
            if len(part.rows):
                yield part

    def _online(self, chunk: Chunk) -> Chunk:
        is_online = ~np.asarray(chunk.columns["logging_only"])
        if "timestamp" in chunk.columns and len(times := chunk.columns["timestamp"][~is_online]):
            self.logging_only_times += [int(times.min()), int(times.max())]
        return self._only(chunk, is_online, "logging_only")

    def _with_units(self, chunk: Chunk) -> Chunk:
        """The rows that could have been held out, with a column that says which were.

        A unit counts from its first request, so a row that was never shown stays, with no weight.
        """
        if not len(chunk.rows) or not {"unit", "source"} <= chunk.columns.keys():
            return self._only(chunk, np.zeros(len(chunk.rows), bool), "no_unit")
        groups = distinct(chunk.columns["source"]).map(lambda cell: _not_drawn(cell) == "holdout")
        held_out = pa.array(np.array(groups.values)[groups.index])
        chunk = replace(chunk, columns={**chunk.columns, "held_out": held_out})
        if "shown" in chunk.columns:
            with chunk.checking("shown") as column:
                reasons = distinct(column).map(_unshown)
            is_shown = np.array([reason is None for reason in reasons.values])[reasons.index]
            chunk = replace(chunk, columns={**chunk.columns, "is_shown": pa.array(is_shown)})
        with chunk.checking("unit") as column:
            return self._only(chunk, has_id(column, untyped=chunk.untyped), "no_unit")

    def _measured(self, chunk: Chunk) -> Chunk:
        def unmeasured(cell: Any) -> str | None:
            self._metrics.update(defined := definitions_in(cell))
            return None if self.query.metric in defined else "unmeasured"

        if chunk.columns.keys() & {"metric", "metrics"}:
            return self._without(chunk, "metric_definitions", unmeasured)
        return self._only(chunk, np.zeros(len(chunk.rows), bool), "unmeasured")

    def _only(self, chunk: Chunk, is_kept: NDArray[np.bool_], reason: str) -> Chunk:
        if count := len(is_kept) - int(is_kept.sum()):
            self.left_out[reason] += count
        return chunk.take(np.flatnonzero(is_kept))

    def _without(self, chunk: Chunk, field: str, why: Callable[[Any], str | None]) -> Chunk:
        """Leaves out the rows whose cell in this column gives a reason to."""
        if field not in chunk.columns or not len(chunk.rows):
            return chunk
        with chunk.checking(field) as column:
            reasons = distinct(column).map(why)
        if not any(reasons.values):
            return chunk
        for reason, rows in zip(reasons.values, np.bincount(reasons.index).tolist(), strict=True):
            self.left_out.update({reason: rows} if reason else {})
        is_kept = np.array([reason is None for reason in reasons.values])
        return chunk.take(np.flatnonzero(is_kept[reasons.index]))

    def _by_experiment(self, chunk: Chunk) -> Iterator[Chunk]:
        if "experiment" not in chunk.columns:
            yield chunk
            return
        with chunk.checking("experiment", needed=self.query.needs("experiment")) as column:
            spelled = self._spellings.note("experiment", column, untyped=chunk.untyped)
        experiments = self._spellings.shorten(spelled)
        wanted = self.query.experiment and self._spellings.find(self.query.experiment)
        codes = np.asarray(experiments.indices)
        for positions in runs(np.argsort(codes, kind="stable"), codes):
            name = experiments[positions[0]].as_py()
            if name == wanted or self.wants_experiment(name):
                yield replace(chunk.take(positions), experiment=name)

    def why_nothing_matched(self) -> str | None:
        """The message for a read that found no row, or None if the filters are not to blame."""
        if self.left_out["unmeasured"] and self.query.metric not in self._metrics:
            return (
                f"--metric {self.query.metric}: no decision here was made with that metric. The "
                f"log's metrics are: {listing(sorted(self._metrics))}"
            )
        if self.left_out["no_unit"]:
            return "no decision here has a unit, and only requests with a `unit` can be held out"
        if self._sought_challenger:
            return (
                "no decision here was made under a challenger. If one is running, its decisions "
                "reach the log once their reward window has closed"
            )
        if self.left_out:
            return (
                "no decision here was both drawn by the policy and shown, so none can be weighed: "
                f"the log has {describe_left_out(self.left_out)}"
            )
        if self._span is not None:
            name = self.query.experiment
            log = "the log" if name is None else f"the log of {name!r}"
            earliest, latest = map(format_time, self._span)
            return (
                f"no decision falls within --since and --until; {log} runs from {earliest} "
                f"to {latest}"
            )
        if self._other_experiments:
            return (
                f"the log has no decision of the experiment {self.query.experiment!r}. "
                f"Its experiments are: {listing(sorted(self._other_experiments))}"
            )
        return None


def describe_left_out(rows: Mapping[str, int]) -> str:
    return ", ".join(
        f"{count:,} {'row' if count == 1 else 'rows'} {LEFT_OUT[why]}"
        for why, count in rows.items()
    )


def describe_skipped(counts: Mapping[str, int]) -> str:
    return "; ".join(f"{SKIPPED[why]}: {count:,}" for why, count in counts.items() if count)


def _word(cell: Any) -> str:
    """A cell in lower case. A row of format 1 among those of format 2 has "" or "nan"."""
    return "" if cell is None else str(cell).strip().casefold()


def _unshown(cell: Any) -> str | None:
    if (text := _word(cell)) not in (*_SHOWN, "", "nan"):
        raise ValueError("expected true or false")
    return _SHOWN.get(text)


def _not_drawn(cell: Any) -> str | None:
    if (text := _word(cell)) not in (*_SOURCES, "", "nan"):
        raise ValueError(f"expected one of {', '.join(_SOURCES)}")
    return text if text in LEFT_OUT else None


def _not_learned(cell: Any) -> str | None:
    return None if (source := _not_drawn(cell)) == "baseline" else source


def _not_repeat(cell: Any) -> str | None:
    return None if _not_drawn(cell) == "repeat" else _NO_REPEAT


def _not_served(cell: Any) -> str | None:
    return source if (source := _not_drawn(cell)) == "baseline" else None


def _trial_of(chunk: Chunk, earlier: Trial | None) -> Trial:
    """The trial of these challenged rows and those before. Refuses a second pair of policies."""
    champions = _specs(chunk, "policy_parameters", "model", _text(chunk, "policy"))
    challengers = _specs(chunk, "challenger", "challenger_model", "")
    with chunk.checking("version") as column:
        versions = NumberReader().read("version", column, _EXPECTED_VERSION)
        require(np.isfinite(versions), _EXPECTED_VERSION)
    first = earlier or Trial(champions.values[0], challengers.values[0], 0)
    for role, specs in (("challenger", challengers), ("champion", champions)):
        known = getattr(first, role)
        if other := next((spec for spec in specs.values if spec != known), None):
            times, rows = chunk.columns.get("timestamp"), specs.index == specs.values.index(other)
            start = "" if times is None else f" from {format_time(int(times[rows].min()), 'us')}"
            raise LogError(
                f"the log has two {role}s, whose rows cannot be pooled: {known[:200]}, and{start} "
                f"{other[:200]}. Choose one trial with --since or --until"
            )
    since = min(earlier.first_version, versions.min()) if earlier else versions.min()
    if versions.max() >= first.last_version:
        first = _as_of(chunk.take(np.array([versions.argmax()])), first)
    last = max(first.last_version, versions.max())
    return replace(first, first_version=int(since), last_version=int(last))


def _as_of(row: Chunk, trial: Trial) -> Trial:
    """The trial with the method and the guardrails that this one row has."""
    method, metrics = None, {}
    if "challenger_method" in row.columns:
        method = _word(row.columns["challenger_method"][0].as_py())
    if "metric_definitions" in row.columns:
        with row.checking("metric_definitions") as column:
            [metrics] = distinct(column).map(guardrails_in).values
    return replace(trial, method=method if method in _METHODS else None, guardrails=metrics)


def _text(chunk: Chunk, field: str) -> Column:
    return chunk.columns[field].cast(pa.string()).fill_null("")


def _specs(chunk: Chunk, parameters: str, digest: str, kind: Column | str) -> Distinct[str]:
    join: Any = pc.binary_join_element_wise
    with chunk.checking(parameters):
        return distinct(join(kind, _text(chunk, digest), _text(chunk, parameters), " ")).map(_spec)


def _spec(joined: str) -> str:
    kind, digest, document = joined.split(" ", 2)
    parameters = parse_json(document)
    if not isinstance(parameters, dict):
        raise ValueError("expected a policy as Propense logs it")
    kind = str(parameters.pop("type", kind))
    listed = ",".join(f"{key}={to_json(value).decode()}" for key, value in parameters.items())
    return f"{kind}:{listed}".replace('"', "").rstrip(":") + (f" (file {digest})" if digest else "")
