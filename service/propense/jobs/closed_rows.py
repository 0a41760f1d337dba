"""The decisions that the archiver is about to log, as its running sums need them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.json import decode

from propense.domain.decision import REWARD, Decision, Outcome, closing_time_us, split_decision_id
from propense.domain.stays import Origin


class Visit(NamedTuple):
    """A draw or a repeat that was shown, with all its slots."""

    row: int  # its first
    page: Sequence[Decision]
    outcomes: Sequence[Outcome]
    origin: Origin | None  # if it is a sticky unit's

    @property
    def is_draw(self) -> bool:
        return self.page[0].source == "drawn"

    @property
    def draw_closed_at_us(self) -> int:
        draw = None if self.is_draw else split_decision_id(self.page[0].draw_id or "")
        return closing_time_us(draw[1] if draw else self.page[0].token)

    def change(self, name: str, blank: float) -> tuple[float, float]:
        """What it adds to its stay's total of the reward or a metric, and to its square."""
        if self.outcomes[0].stay_changes is None:  # A draw is then a stay by itself.
            own = (
                o.reward if name == REWARD else decode(o.metrics).get(name, blank)
                for o in self.outcomes
            )
            total = sum(own) if self.is_draw else 0.0
            return total, total**2
        total = blank * len(self.page) if self.is_draw else 0.0
        square = total**2
        for outcome in self.outcomes:
            if outcome.stay_changes and (change := outcome.stay_changes.get(name)):
                total, square = total + change.held, square + change.square
        return total, square


@dataclass(frozen=True)
class ClosedRows:
    """The rows of a table of the log, beside what they were made from.

    A page's rows lie together. All of them closed after `after_us`.
    """

    table: pa.Table
    decisions: Sequence[Decision]
    outcomes: Sequence[Outcome]
    after_us: int

    def __len__(self) -> int:
        return len(self.decisions)

    @cached_property
    def visits(self) -> list[Visit]:
        """The draws, and the repeats that changed their stays."""
        found, start = [], 0
        for _, slots in groupby(self.decisions, lambda one: one.token):
            page: Any = list(slots)
            outcomes, source = self.outcomes[start : start + len(page)], page[0].source
            has_changes = source == "repeat" and any(one.stay_changes for one in outcomes)
            if outcomes[0].shown and (source == "drawn" or has_changes):
                found.append(Visit(start, page, outcomes, Origin.of(page[0])))
            start += len(page)
        return found

    def in_pieces(self, seen: int, growth: float) -> Iterator["ClosedRows"]:
        """Runs of whole pages, each of which adds about so much to the rows `seen` before."""
        cuts = [0]
        while cuts[-1] < len(self):
            cut = min(cuts[-1] + max(round((seen + cuts[-1]) * (growth - 1)), 200), len(self))
            while cut < len(self) and self.decisions[cut].token == self.decisions[cut - 1].token:
                cut += 1
            cuts.append(cut)
        for start, stop in pairwise(cuts):
            rows = self.decisions[start:stop], self.outcomes[start:stop]
            yield ClosedRows(self.table.slice(start, stop - start), *rows, self.after_us)
