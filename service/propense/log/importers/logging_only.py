"""Finds the stretches of a DSJSON file that a client wrote in LoggingOnly mode.

There the actions keep the request's order and the first is shown, while the event has the model's
probability for it. No event says so, and an online event can look the same. But online, the chance
of a run of such events is at most the product of their probabilities, so a long run gives it away.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.log.read.files import LogFile
from propense.log.read.lines import open_lines

# −log of that product. A sound log of a billion events has such a run once in 10,000.
_LEAST_SURPRISE = 30.0

# The lines are searched and not parsed, which would take about as long as reading them.
_INDEX = r'"_labelIndex"\s*:\s*(?P<value>\d+)'
_PROBABILITY = r'"_label_probability"\s*:\s*(?P<value>\d+(?:\.\d+)?(?:[eE][-+]?\d{1,2})?)'
_TIME = r'"Timestamp"\s*:\s*"(?P<value>[^"]*)'
_IN_REQUEST_ORDER = r'"a"\s*:\s*\[\s*1\s*(,\s*2\s*(,\s*3\s*(,\s*4\s*(,[\s\d,]*)?)?)?)?\]'
_SUBSAMPLED = r'"pdrop"\s*:\s*[0.]*[1-9]'


class LoggingOnly:
    """Says which lines are of that mode. `carried` is the `at_end` of the file before."""

    def __init__(self, file: LogFile, carried: float) -> None:
        self.at_end = carried  # the surprise of the run that ends the file
        self._lines = np.zeros(0, bool)
        with open_lines(file) as lines:
            parts = [_events(first, block) for first, block in lines.blocks()]
        if not sum(map(len, parts)):
            return
        events = pa.concat_tables(parts).sort_by("time")
        line, is_baseline, surprise = (
            np.asarray(events[name]) for name in ("line", "is_baseline", "surprise")
        )
        run = np.cumsum(~is_baseline)
        of_runs = np.bincount(run, surprise * is_baseline)
        of_runs[0] += carried
        self.at_end = float(of_runs[-1])
        found = line[is_baseline & (of_runs[run] > _LEAST_SURPRISE)]
        self._lines = np.bincount(found).astype(bool)

    def __contains__(self, line: int) -> bool:
        return line < len(self._lines) and bool(self._lines[line])


def _events(first_line: int, block: str) -> pa.Table:
    """The events among these lines that chose one action."""
    texts = pa.array(block.split("\n"))

    def found(pattern: str) -> Any:
        return pc.struct_field(pc.extract_regex(texts, pattern), "value")

    def has(pattern: str) -> Any:
        return np.asarray(pc.match_substring_regex(texts, pattern))

    index = found(_INDEX)
    probability = np.asarray(found(_PROBABILITY).fill_null("1").cast(pa.float64()))
    # Subsampling can drop the events that would have ended a run.
    surprise = -np.log(probability.clip(1e-6, 1)) * ~has(_SUBSAMPLED)
    is_first = np.asarray(pc.equal(index.fill_null(""), pa.scalar("0")))
    columns: dict[str, Any] = {
        "line": np.arange(first_line, first_line + len(texts)),
        "time": found(_TIME),
        "is_baseline": is_first & has(_IN_REQUEST_ORDER),
        "surprise": surprise,
    }
    return pa.table(columns).filter(index.is_valid())
