"""`propense experiments teach`."""

import json
import time
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from propense.cli import options
from propense.cli.remote import LOCAL, Json, Key, Name, Url, connected
from propense.cli.terminal import print_json, progress, warn

if TYPE_CHECKING:
    from propense.log.read.batch import Batch
    from propense.log.read.query import Query

_SKIPPED_BY_THE_SERVICE = {
    "known": "that it had learned before",
    "out_of_range": "with a reward outside its reward_range",
    "unusable": "with a context or features past the limits of /choose",
}
_ARMS_SHOWN = 5


def teach(
    name: Name,
    paths: options.LogPaths,
    column: options.Columns = None,
    context: options.ContextColumns = None,
    propensity: options.Propensity = None,
    distinct_arms: options.DistinctArms = False,
    experiment: options.Experiment = None,
    since: options.Since = None,
    until: options.Until = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: options.AsJson = False,
) -> None:
    """Start a policy from a log. No row counts twice, so it is safe to run again."""
    from propense.evaluation.pipeline.stream import query_for
    from propense.log.read.arm_checks import check_arms
    from propense.log.read.examples import FIELDS, examples_in
    from propense.log.read.reading import LogReader
    from propense.log.read.selection import LEFT_OUT, SKIPPED
    from propense.log.read.stays import with_stays

    with connected(url, key) as client:
        config = client.experiment(name)["config"]
        columns, contexts = options.column_names(column), options.comma_separated(context)
        query = query_for(columns, contexts, experiment, since, until, propensity, distinct_arms)
        query, reader = replace(query, fields=FIELDS, to_teach=True), LogReader(paths)
        # A bad row stops the command before anything is learned.
        with progress("Checking") as show:
            survey = reader.settled(lambda: _Survey(reader.read(query, show), query))
            check_arms(paths, reader.spellings, query, survey.arms)
        with progress("Teaching") as show:
            examples = examples_in(with_stays(reader, query), query)
            taught = client.teach(name, survey.tracked(examples, show))
        warn(survey.warnings(config))

    learned, clipped, clipped_by = map(taught.pop, ("learned", "clipped", "clipped_by"))
    if clipped:
        warn([f"{clipped:,} rewards were clipped to the reward_range, by {clipped_by:,.6g} in all"])
    skipped = +Counter({**taught, **reader.left_out, **reader.skipped})
    if as_json:
        print_json({"experiment": name, "learned": learned, "skipped": skipped})
        return
    print(f"{name} has learned from {learned:,} {'row' if learned == 1 else 'rows'}.")
    for why, count in skipped.items():
        print(f"Skipped: {count:,} {(_SKIPPED_BY_THE_SERVICE | LEFT_OUT | SKIPPED)[why]}.")


class _Survey:
    """What a first reading of the examples finds."""

    def __init__(self, batches: Iterable["Batch"], query: "Query") -> None:
        import numpy as np

        from propense.log.read.examples import examples_in

        self.arms: Counter[str] = Counter()
        self._has_context = False
        self._latest_s: float | None = None
        ids = array("q")
        for example in examples_in(batches, query):
            ids.append(hash((example["id"], example.get("slot"))))
            self.arms[example["arm"]] += 1
            self._has_context |= bool(example.get("context", {}).keys() - {"slot"})
            if "time_s" in example:
                self._latest_s = max(self._latest_s or 0, example["time_s"])
        self._repeats = len(ids) - len(np.unique(ids))

    def tracked(self, examples: Iterable[Json], show: Callable[[float], None]) -> Iterator[Json]:
        rows = self.arms.total()
        for done, example in enumerate(examples):
            if done % 1000 == 0:
                show(done / rows)
            yield example

    def warnings(self, config: Json) -> Iterator[str]:
        """Where the experiment will get less from this log than its owner may think."""
        from propense.domain.experiment import ExperimentConfig
        from propense.domain.validation import parse

        live = parse(ExperimentConfig, json.dumps(config).encode())
        if live.arms and (others := sorted(self.arms.keys() - set(live.arm_ids))):
            listed = ", ".join(map(repr, others[:_ARMS_SHOWN]))
            yield f"{len(others):,} of the log's arms are not the experiment's, such as {listed}"
        if not live.arms and self.arms.keys() == {str(n + 1) for n in range(len(self.arms))}:
            yield (
                "the log's arms are 1, 2 and so on. If those are only positions, what they teach "
                "will reach your app's arms through their features alone"
            )
        if self._repeats:
            yield (
                f"{self._repeats:,} rows repeat another's id. If they are different decisions, "
                "their ids must differ, or be ignored from the start with --column decision_id="
            )
        if self._has_context and not live.is_contextual:
            yield (
                f"the policy {live.policy.type} ignores the log's context. If the log's own policy "
                "went by it, the arms' means are not comparable; `auto` allows for that"
            )
        if (
            live.half_life_s
            and self._latest_s
            and time.time() > self._latest_s + 5 * live.half_life_s
        ):
            yield "even the newest row is over five half-lives old, so the log counts for little"
