"""All that visitors were told, and what in the statistics or the log departs from it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from propense.log.format import SCHEMA

_COLUMNS = """experiment decision_id draw_id slot key unit source shown arm propensity raw_reward
    stay_reward sticky_s"""

Place = tuple[str, str | None]  # a decision's id, and the slot if it has any
Row = dict[str, Any]


@dataclass
class Ledger:
    decisions: dict[Place, tuple[str, float]] = field(default_factory=dict)
    rewards: Counter[Place] = field(default_factory=Counter)  # their totals
    # For each deferred decision, whether it was activated; None if that was never acknowledged.
    activated: dict[str, bool | None] = field(default_factory=dict)
    # Sent, but never acknowledged, so it may have been stored or not.
    doubtful_rewards: dict[Place, float] = field(default_factory=dict)
    # Attempts that may each have left a decision that nobody was told of.
    doubtful_decisions: int = 0
    # Keys that were retried for so long that the first decision's window may have closed.
    outlasted_keys: dict[str, float] = field(default_factory=dict)  # with the seconds
    decided_again: list[float] = field(default_factory=list)  # those seconds, where it had
    operations: Counter[str] = field(default_factory=Counter)  # that were acknowledged, by kind
    events: set[str] = field(default_factory=set)  # the ids of those that were acknowledged
    # Decisions whose events were acknowledged so late that they may have missed the window.
    unsure: set[Place] = field(default_factory=set)
    retries: int = 0
    too_late: int = 0  # rewards and activations whose windows closed before they were taken
    wrong_replies: Counter[str] = field(default_factory=Counter)

    @property
    def acknowledged(self) -> int:
        return self.operations.total()

    def discrepancies(self, logs: Path, reports: list[dict[str, Any]]) -> Counter[str]:
        """Call once every decision has closed and has been archived and learned from."""
        found = Counter(self.wrong_replies)
        schema = SCHEMA.append(pa.field("experiment", pa.string()))
        table = ds.dataset(logs, schema, partitioning="hive").to_table(columns=_COLUMNS.split())
        rows = table.to_pylist()
        logged, by_key = set(), {}
        for row in rows:
            place, key = (row["decision_id"], row["slot"]), row["key"]
            found["decisions logged twice"] += place in logged
            logged.add(place)
            if key and by_key.setdefault(key, place[0]) != place[0]:
                if key in self.outlasted_keys:
                    self.decided_again.append(self.outlasted_keys[key])
                else:
                    found["keys decided twice"] += 1
            self._check(row, place, found)
        found["decisions lost"] = len(self.decisions.keys() - logged)
        found["rewards lost"] += len(self.rewards.keys() - logged)
        untold = len({id for id, _ in logged - self.decisions.keys()})
        found["decisions never asked for"] = max(0, untold - self.doubtful_decisions)
        events = Counter(logged_events(logs))
        found["events lost or never sent"] = len(self.events ^ events.keys())
        found["events logged twice"] = events.total() - len(events)
        shown = [row for row in rows if row["shown"]]
        found += _of_units(shown)
        for report in reports:
            found += _against_the_log(
                report, [r for r in shown if r["experiment"] == report["name"]], self.operations
            )
        return +found

    def _check(self, row: Row, place: Place, found: Counter[str]) -> None:
        if place in self.decisions:
            told = row["arm"], row["propensity"]
            found["decisions logged otherwise than told"] += self.decisions[place] != told
            activated = self.activated.get(place[0], True)
            found["activations lost or never sent"] += activated not in (None, row["shown"])
        total = self.rewards[place]
        if place in self.unsure:
            return
        if row["raw_reward"] not in (total, total + self.doubtful_rewards.get(place, 0)):
            found["rewards lost or counted twice" if total else "rewards never sent"] += 1


def logged_events(logs: Path) -> list[str]:
    if not any((folder := logs / "_events").rglob("*.parquet")):
        return []
    return ds.dataset(folder).to_table(columns=["id"])["id"].drop_null().to_pylist()


def _of_units(shown: list[Row]) -> Counter[str]:
    arms, draws = defaultdict(set), Counter()
    for row in shown:
        if row["sticky_s"]:
            arms[row["experiment"], row["unit"], row["slot"]].add(row["arm"])
            draws[row["experiment"], row["unit"], row["slot"]] += row["source"] == "drawn"
    return Counter(
        {
            "units that saw two arms in a slot": sum(len(seen) > 1 for seen in arms.values()),
            "units that taught twice": sum(count > 1 for count in draws.values()),
        }
    )


def _against_the_log(report: dict[str, Any], shown: list[Row], sent: Counter[str]) -> Counter[str]:
    """Rewards are multiples of a quarter, so their sums are exact."""
    found, pulls, earned = Counter(), Counter(), Counter()
    low, high = report["config"]["reward_range"]
    totals, as_logged = Counter(), Counter()  # of each draw's slot, with its repeats
    for row in shown:
        place = row["draw_id"] or row["decision_id"], row["slot"]
        totals[place] += row["raw_reward"]
        as_logged[place] += (
            row["raw_reward"] if row["sticky_s"] is None else row["stay_reward"] or 0
        )
    for row in shown:
        if row["source"] == "drawn":
            place = row["decision_id"], row["slot"]
            pulls[row["arm"]] += 1
            earned[row["arm"]] += min(max(totals[place], low), high)
            found["stays logged otherwise than earned"] += as_logged[place] != totals[place]
    for arm in report["arms"]:
        found["pulls that differ from the log"] += abs(arm["pulls"] - pulls[arm["id"]])
        found["reward that differs from the log"] += abs(arm["reward_sum"] - earned[arm["id"]])
    decisions = len({row["decision_id"] for row in shown})
    found["decision counts that differ from the log"] = abs(report["decisions"] - decisions)
    for name, counts in report["events"].items():
        found["events counted otherwise than sent"] += abs(sum(counts.values()) - sent[name])
    if report["model"]:
        missing = abs(report["model"]["pulls"] - pulls.total())
        found["learned pulls that differ from the log"] = round(missing)
    return found
