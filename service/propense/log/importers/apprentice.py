"""Finds the stretches of a DSJSON file that Personalizer wrote in Apprentice mode.

There the baseline was shown, while the event names the model's draw and has a cost that rewards
imitation. No event says so. Only some give it away, by an `_original_label_cost` that differs, and
which ones depends on the reward. Leaving out just those would bias the rest. So a stretch reaches
to the nearest event on either side that cannot be of that mode.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from propense.log.read.files import LogFile
from propense.log.read.lines import open_lines

_COSTS, _ORIGINALS = (
    re.compile(rf'"{kind}_label_cost"\s*:\s*([^,}}\s]+)') for kind in ("", "_original")
)


def baseline_of(event: dict[str, Any], slot: int) -> Any:
    """The position of the action that the app would show by itself."""
    listed = event.get("_ba")
    return listed[slot] if type(listed) is list and slot < len(listed) else slot


class Stretches:
    """Says which lines are of Apprentice mode. `at_start` is whether the file before ended so."""

    def __init__(self, file: LogFile, at_start: bool) -> None:
        self._online: list[int] = []
        # A stretch has the number of online lines before it.
        self._stretches = {0} if at_start else set()
        if at_start or _may_differ(file):
            self._find(file)
        self.at_end = len(self._online) in self._stretches

    def __contains__(self, line: int) -> bool:
        place = bisect_left(self._online, line)
        return place in self._stretches and self._online[place : place + 1] != [line]

    def _find(self, file: LogFile) -> None:
        rewritten, for_a_miss, rewarded = [], {0.0}, []
        for line, is_baseline, cost, original in _labels(file):
            if not math.isclose(cost, original, rel_tol=1e-6):
                rewritten.append(line)
                for_a_miss |= set() if is_baseline else {cost}
            elif cost and not is_baseline:
                rewarded.append((line, cost))
        online = {line for line, cost in rewarded if cost not in for_a_miss}
        self._online = sorted(online.difference(rewritten))
        self._stretches |= {bisect_left(self._online, line) for line in rewritten}


def _may_differ(file: LogFile) -> bool:
    """Whether any original cost may differ from its cost. Far quicker than parsing the file."""
    with open_lines(file) as lines:
        for _, block in lines.blocks():
            if (originals := _ORIGINALS.findall(block)) and originals != _COSTS.findall(block):
                return True
    return False


def _labels(file: LogFile) -> Iterator[tuple[int, bool, float, float]]:
    """Each slot's line, whether its action is the baseline, its cost and its original cost."""
    with open_lines(file) as lines:
        for line, text in lines.numbered():
            # The importer reports what is malformed.
            with suppress(ValueError, TypeError, LookupError, AttributeError, OverflowError):
                event = from_json(text)
                for slot, label in enumerate(event.get("_outcomes") or [event]):
                    chosen = label["_labelIndex"] if label is event else label["_a"]
                    chosen = chosen[0] if type(chosen) is list else chosen
                    cost = float(label["_label_cost"])
                    original = float(label.get("_original_label_cost", cost))
                    yield line, chosen == baseline_of(event, slot), cost, original
