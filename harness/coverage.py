"""Whether each method's intervals hold the true lift, on logs for which that is known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import get_args

import numpy as np

from harness import simulated_logs as simulated
from harness.simulated_logs import SETTINGS, KnownLift
from harness.slot_logs import slot_log
from propense.evaluation.intervals.judgement import Judgement
from propense.evaluation.pipeline.predicting import MeanReward, ModelledReward
from propense.evaluation.pipeline.schedule import Schedule
from propense.evaluation.pipeline.scoring import Candidate, score
from propense.evaluation.pipeline.stream import Log
from propense.evaluation.pipeline.summary import Question
from propense.evaluation.results import Method, Terms
from propense.evaluation.targets.specs import parse_target
from propense.log.read.query import Query
from propense_policies.arrays import Floats

METHODS = get_args(Method)


def _slot_logs(runs: int, rows: int, seed: int) -> Iterator[KnownLift]:
    for run in range(runs):
        table, lifts = slot_log(rows, seed * runs + run)
        yield KnownLift(table, "column:challenger", lifts[:, 1])


# Each with the decisions of a log.
SCENARIOS: dict[str, tuple[Callable[[int, int, int], Iterator[KnownLift]], int]] = {
    **{name: (setting.logs, 5000) for name, setting in SETTINGS.items()},
    "four slots, with clicks that go together": (_slot_logs, 2000),
    "steady: equal arms at 3%, 10% to the candidate": (partial(simulated.clicks, 0.1), 10_000),
    "steady: equal arms at 3%, half each": (partial(simulated.clicks, 0.5), 10_000),
    "60 returning users, who keep their arm": (partial(simulated.users, 60, True), 10_000),
    "2,000 returning users, who keep their arm": (partial(simulated.users, 2000, True), 10_000),
    "2,500 of whom few click, 10% with the candidate": (partial(simulated.keen_few, 2500), 25_000),
    "200 returning users, drawn at each visit": (partial(simulated.users, 200, False), 10_000),
    "long-tailed revenue, equal arms, half each": (partial(simulated.revenue, 0.5, 0), 100_000),
    "long-tailed revenue, equal arms, 10%": (partial(simulated.revenue, 0.1, 0), 300_000),
}


@dataclass
class Checked(Candidate):
    """A candidate that is judged by every method at each checkpoint."""

    # The decisions so far, and then by method: whether it answered, and its interval.
    looks: list[tuple[int, list[tuple[bool, float, float]]]] = field(default_factory=list)

    next_look: float = 0

    def checkpoint(self, terms: Terms, last: bool = False) -> None:
        if (decisions := self.whole.decisions) >= self.next_look or last:
            self.next_look = 1.1 * decisions
            judged = [Judgement(self.whole, replace(terms, method=one)) for one in METHODS]
            found = [(not one.obstacle, one.lift.low, one.lift.high) for one in judged]
            self.looks.append((decisions, found))


def looks_at(known: KnownLift, first_look: int = 0) -> tuple[Floats, Floats]:
    """The decisions at each look, and (looks, methods, 3): whether it answered, low and high.

    One pass serves all three methods. The audit, which could only withhold verdicts, is left out.
    """
    spec, candidate = parse_target(known.target), Checked(next_look=first_look)
    query = Query(columns=known.columns, probability_columns=spec.columns)
    log = Log.surveyed(known.table, query, known.reward_range)
    terms = replace(Question([spec]).terms(log), for_any_method=True)
    model = MeanReward() if terms.by_unit else ModelledReward()
    with log.blocks() as blocks:
        score(blocks, [spec.build(0.0)], [candidate], terms, model, Schedule(), None, True)
    candidate.checkpoint(terms, last=True)
    counts, found = zip(*candidate.looks, strict=True)
    return np.array(counts), np.array(found)


def outcomes(name: str, runs: int, rows: int | None, seed: int) -> Floats:
    """As (logs, methods, 3): whether it ever answered, ever missed, and ever gave a false verdict.

    `fixed` has the last look alone.
    """
    make, usual_rows = SCENARIOS[name]
    found = []
    for known in make(runs, rows or usual_rows, seed):
        counts, looks = looks_at(known)
        truth = (known.lifts.cumsum()[counts - 1] / counts).round(12)[:, None]
        answered, low, high = looks.transpose(2, 0, 1)
        answered[:-1, METHODS.index("fixed")] = 0
        missed = (truth < low) | (truth > high)
        false = ((low > 0) & (truth <= 0)) | ((high < 0) & (truth >= 0))
        missed[:, 1:] &= answered[:, 1:] > 0
        found.append(np.array([answered, missed, answered * false]).any(axis=1).T)
    return np.array(found)
