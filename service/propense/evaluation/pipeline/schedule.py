"""When models are refitted. Nothing learns from a row until its period has ended."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from propense.evaluation.pipeline.block import Block
from propense.log.read.pages import to_end_of_decision

_MIN_PERIOD = 25
_MAX_PERIOD = 32_768


@dataclass
class Schedule:
    """Divides a log into periods, after each of which the models are refitted.

    Periods go by row counts alone, so a longer log repeats the scores of a shorter one, however its
    files are divided.
    """

    seen: int = 0
    period_end: int = _MIN_PERIOD

    def cut(self, blocks: Iterable[Block]) -> Iterator[tuple[Block, bool]]:
        """Cuts blocks where a period ends, and says whether each piece ends one."""
        for block in blocks:
            start = 0
            while start < len(block):
                reach = min(len(block), start + self.period_end - self.seen)
                stop = to_end_of_decision(block.decision, reach)
                self.seen += stop - start
                if ends_period := self.seen >= self.period_end:
                    self.period_end = self.seen + min(max(self.seen // 8, _MIN_PERIOD), _MAX_PERIOD)
                yield block.take(slice(start, stop)), ends_period
                start = stop
