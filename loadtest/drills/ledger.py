"""All that visitors were told, and what in the statistics or the log departs from it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow.dataset as ds

_COLUMNS = ["experiment", "decision_id", "key", "arm", "propensity", "reward", "rewarded"]


@dataclass
class Ledger:
    decisions: dict[str, tuple[str, float]] = field(default_factory=dict)
    rewards: dict[str, float] = field(default_factory=dict)
    # Sent, but never acknowledged, so it may have been stored or not.
    doubtful_rewards: dict[str, float] = field(default_factory=dict)
    # Attempts that may each have left a decision that nobody was told of.
    doubtful_decisions: int = 0
    # Keys that were retried for so long that the first decision's window may have closed.
    outlasted_keys: set[str] = field(default_factory=set)
    retries: int = 0
    wrong_replies: Counter[str] = field(default_factory=Counter)

    @property
    def acknowledged(self) -> int:
        return len(self.decisions) + len(self.rewards)

    def discrepancies(self, logs: Path, reports: list[dict[str, Any]]) -> Counter[str]:
        """Call once every decision has closed and has been archived and learned from."""
        found = Counter(self.wrong_replies)
        table = ds.dataset(logs, partitioning="hive").to_table(columns=_COLUMNS)
        logged, keys, untold = set(), set(), 0
        totals: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0.0])
        for name, id, key, arm, propensity, reward, rewarded in zip(
            *table.to_pydict().values(), strict=True
        ):
            found["decisions logged twice"] += id in logged
            found["keys decided twice"] += key in keys and key not in self.outlasted_keys
            logged.add(id)
            keys.update([key] if key else [])
            untold += id not in self.decisions
            told = self.decisions.get(id, (arm, propensity))
            found["decisions logged otherwise than told"] += told != (arm, propensity)
            if id in self.rewards:
                found["rewards lost"] += not rewarded or reward != self.rewards[id]
            elif rewarded:
                found["rewards never sent"] += reward != self.doubtful_rewards.get(id)
            totals[name, arm][0] += 1
            totals[name, arm][1] += reward
        found["decisions lost"] = len(self.decisions.keys() - logged)
        found["rewards lost"] += len(self.rewards.keys() - logged)
        found["decisions never asked for"] = max(0, untold - self.doubtful_decisions)
        for report in reports:
            found += _against_the_log(report, totals)
        return +found


def _against_the_log(
    report: dict[str, Any], totals: dict[tuple[str, str], list[float]]
) -> Counter[str]:
    """Rewards are multiples of a quarter, so their sums are exact."""
    found: Counter[str] = Counter()
    rows = 0
    for arm in report["arms"]:
        pulls, reward_sum = totals[report["name"], arm["id"]]
        rows += pulls
        found["pulls that differ from the log"] += abs(arm["pulls"] - pulls)
        found["reward that differs from the log"] += abs(arm["reward_sum"] - reward_sum)
    found["decision counts that differ from the log"] = abs(report["decisions"] - rows)
    if report["model"]:
        found["learned pulls that differ from the log"] = round(
            abs(report["model"]["pulls"] - rows)
        )
    return found
