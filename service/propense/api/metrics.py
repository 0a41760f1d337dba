"""Prometheus metrics, summed over all the workers of one `propense serve`.

PROMETHEUS_MULTIPROC_DIR must be set before this module is imported. No label takes its value
from a request unless Redis has confirmed it, so the number of series is bounded.
"""

import asyncio
import collections
import operator
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import accumulate
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric, Sample
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from propense.domain.callers import Caller
from propense.domain.verdict import TrialVerdict, Verdict
from propense.store.checks import StoreHealth

_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)
_DECISIONS = Counter("propense_decisions", "Decisions stored.", ["experiment"])
_REWARDS = Counter("propense_rewards", "Rewards received, by outcome.", ["outcome"])
# A Histogram cannot observe many values at once, so these two are added up and shown as one.
_IN_BUCKET = Counter("propense_request_seconds_in", "", ["route", "bucket"])
_SPENT = Counter("propense_request_seconds_spent", "", ["route"])

REWARDS = {
    outcome: _REWARDS.labels(outcome) for outcome in ("recorded", "duplicate", "late", "unknown")
}
_EVENTS = Counter("propense_events", "Events received, by outcome.", ["outcome"])
EVENTS = {outcome: _EVENTS.labels(outcome) for outcome in ("recorded", "duplicate", "refused")}
_decisions_of = cache(_DECISIONS.labels)
# What has yet to be counted: each new decision's experiment, and each route's times.
decided: list[str] = []
_times: dict[str, list[float]] = collections.defaultdict(list)
_in_bucket, _spent = cache(_IN_BUCKET.labels), cache(_SPENT.labels)
for _route in ("/choose", "/reward"):  # These have series from the start.
    _spent(_route)
BATCH_SIZE = Histogram(
    "propense_batch_size",
    "Operations that shared one round trip to Redis.",
    buckets=(1, 2, 4, 8, 16, 32, 64, 128, 512, 2048),
)
REFUSALS = Counter("propense_refusals", "Deciding requests refused.", ["experiment", "code"])
STORE_ERRORS = Counter("propense_store_errors", "Requests answered 503 because of the store.")
SHED = Counter("propense_shed", "Requests answered 503 because of overload.")
# Each field of StoreHealth, with its label and its meaning.
_GAUGES = {
    "archive_lag_seconds": ("experiment", "How long the oldest closed decision has waited."),
    "learner_backlog": ("experiment", "Batches that the contextual models have yet to learn."),
    "redis_used_bytes": ("server", "Memory in use."),
    "redis_max_bytes": ("server", "The server's maxmemory, or 0."),
    "redis_replicas_missing": ("server", "1 if writes have lately gone without some replica."),
}


def answered(route: str, seconds: float) -> None:
    """Notes a reply. A batch's are counted together once all are written, which is cheaper."""
    if not (times := _times[route]):
        asyncio.get_running_loop().call_soon(_count, route, times)
    times.append(seconds)


def _count(route: str, times: list[float]) -> None:
    _spent(route).inc(sum(times))
    for bucket, count in collections.Counter(map(partial(bisect_left, _SECONDS), times)).items():
        _in_bucket(route, bucket).inc(count)
    times.clear()
    count_decisions()


def count_decisions() -> None:
    for name, count in collections.Counter(decided).items():
        _decisions_of(name).inc(count)
    decided.clear()


class _OfAllWorkers(Collector):
    """The workers' metrics, with the counters of the requests' times made into a histogram."""

    def collect(self) -> Iterable[Metric]:
        found = MultiProcessCollector(None).collect()  # type: ignore[no-untyped-call]
        families = {family.name: family for family in found}
        in_buckets = families.pop("propense_request_seconds_in", None)
        counts = {
            (one.labels["route"], int(one.labels["bucket"])): one.value
            for one in (in_buckets.samples if in_buckets else ())
        }
        times = HistogramMetricFamily(
            "propense_request_seconds", "Time from a request to its reply.", labels=["route"]
        )
        bounds = [*map(str, map(float, _SECONDS)), "+Inf"]
        for spent in families.pop("propense_request_seconds_spent").samples:
            route = spent.labels["route"]
            up_to = accumulate(counts.get((route, place), 0.0) for place in range(len(bounds)))
            times.add_metric([route], list(zip(bounds, up_to, strict=True)), spent.value)
        return *families.values(), times


class _StoreGauges(Collector):
    """Gauges that are read from Redis at each scrape, so they are right when a job is dead."""

    def __init__(self, health: StoreHealth | None) -> None:
        self._health = health

    def collect(self) -> Iterable[Metric]:
        is_up = bool(self._health and self._health.is_writable)
        yield GaugeMetricFamily("propense_store_up", "Whether Redis takes writes.", is_up)
        for name, (label, meaning) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"propense_{name}", meaning, labels=[label])
            for key, value in getattr(self._health, name, {}).items():
                gauge.add_metric([key], value)
            yield gauge


class _TrialGauges(Collector):
    """Each live trial's figures. The label `guardrail` is empty for the reward."""

    def __init__(self, verdicts: Mapping[str, TrialVerdict]) -> None:
        self._verdicts = verdicts

    def collect(self) -> Iterable[Metric]:
        def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(
                f"propense_trial_{name}", meaning, labels=["experiment", *labels]
            )

        needed = family("rows_needed", "The further rows that would settle it, if that is known.")
        rows = family("rows", "The rows that have been counted.", "guardrail")
        lift = family("lift", "The lift, and the ends of its interval.", "guardrail", "estimate")
        verdict = family("verdict", "1 for the present verdict.", "guardrail", "verdict")
        gain = family("gain", "As `lift`, but over the champion.", "guardrail", "estimate")
        safe = family("safe", "1 once a guardrail's harm is proved under its margin.", "guardrail")
        lost = family("lost", "Values that were late, refused or clipped.", "side", "kind")
        for name, trial in self._verdicts.items():
            for guardrail, judged in trial.guardrails.items():
                safe.add_metric([name, guardrail], judged.safe)
            for side, counts in trial.lost:
                for kind, count in counts:
                    lost.add_metric([name, side, kind], count)
            if trial.more_rows_needed:
                needed.add_metric([name], trial.more_rows_needed)
            for guardrail, one in {"": trial, **trial.guardrails}.items():
                rows.add_metric([name, guardrail], one.rows)
                for estimate, value in one.lift.model_dump(exclude_none=True).items():
                    lift.add_metric([name, guardrail, estimate], value)
                for estimate, value in one.gain or ():
                    if value is not None:
                        gain.add_metric([name, guardrail, estimate], value)
                for possible in get_args(Verdict):
                    verdict.add_metric([name, guardrail, possible], one.verdict == possible)
        return needed, rows, lift, gain, verdict, safe, lost


class _SeenBy(Collector):
    """A registry's metrics, with the experiments that a caller does not reach as one, unnamed."""

    def __init__(self, registry: CollectorRegistry, caller: Caller) -> None:
        self._registry, self._caller = registry, caller

    def collect(self) -> Iterable[Metric]:
        for family in self._registry.collect():
            join = max if family.type == "gauge" else operator.add
            joined: dict[object, Sample] = {}
            for sample in family.samples:
                if (name := sample.labels.get("experiment")) and not self._caller.reaches(name):
                    sample = sample._replace(labels=sample.labels | {"experiment": ""})
                if earlier := joined.get(series := (sample.name, frozenset(sample.labels.items()))):
                    sample = sample._replace(value=join(earlier.value, sample.value))
                joined[series] = sample
            family.samples = list(joined.values())
            yield family


def render(
    health: StoreHealth | None, verdicts: Mapping[str, TrialVerdict], caller: Caller
) -> bytes:
    registry = CollectorRegistry()
    registry.register(_OfAllWorkers())
    registry.register(_StoreGauges(health))
    registry.register(_TrialGauges(verdicts))
    return generate_latest(registry if caller.patterns is None else _SeenBy(registry, caller))
