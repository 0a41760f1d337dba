"""How an experiment makes its log and picks its epochs."""

from dataclasses import dataclass, replace
from enum import StrEnum

from propense.training.settings import Preset, TrainingSettings


@dataclass(frozen=True)
class Protocol:
    """The settings of an experiment that are not those of training."""

    # The logging policy learns by binary cross-entropy from this many random pairs of a context
    # and an item. With None it learns by `ce` from a tenth of the contexts, which are not logged.
    logger_pairs: int | None = None
    logger_epochs: int = 40  # over those pairs
    floor: float = 0.1
    # A context's logged items all differ. Their propensities are still those of a single draw.
    distinct_items: bool = False
    # At most this many contexts, and a third of all, pick the epoch by their true Precision@10.
    # With None, the last rows of the log pick it by an estimate, as in `propense train`.
    validation_contexts: int | None = None
    # All seeds have the first one's log and ranker, and differ only in the generator's training.
    shares_log: bool = False
    # The ranker is fitted to the whole log for this many epochs, or with None as by `train`.
    ranker_epochs: int | None = None
    # The test leaves out only the logged pairs that were rewarded, yet counts them as relevant.
    tests_logged_misses: bool = False
    further_draws: int = 0  # in a set of two-stage-ips, beyond one less than the set size


PROTOCOLS = {
    Preset.DEFAULT: Protocol(),
    Preset.PAPER: Protocol(
        logger_pairs=10_000,
        floor=0.0,
        distinct_items=True,
        validation_contexts=2000,
        shares_log=True,
        ranker_epochs=10,
        tests_logged_misses=True,
        further_draws=1,
    ),
}


class Difference(StrEnum):
    """A way in which the paper's preset differs from the default, and that can be undone alone."""

    LOG = "log"
    RANKER = "ranker"
    START = "start"
    BATCHES = "batches"
    TEST = "test"


def without(
    difference: Difference, settings: TrainingSettings, protocol: Protocol
) -> tuple[TrainingSettings, Protocol]:
    match difference:
        case Difference.LOG:
            return settings, replace(protocol, shares_log=False)
        case Difference.RANKER:
            return settings, replace(protocol, ranker_epochs=None)
        case Difference.START:
            return replace(settings, spread=TrainingSettings().spread), protocol
        case Difference.BATCHES:
            return replace(settings, shuffles=True), protocol
        case Difference.TEST:
            return settings, replace(protocol, tests_logged_misses=False)
