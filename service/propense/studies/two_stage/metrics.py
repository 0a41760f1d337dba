"""How good a generator's ranking is, alone and reordered by the ranker."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from propense.domain.errors import SetupError
from propense.studies.two_stage.scoring import CatalogueLogits
from propense.studies.two_stage.task import Task, chunks
from propense.training.examples import Examples
from propense_policies.arrays import Floats, Ints

CUTOFF = 10
GENERATOR_ALONE, BOTH_STAGES = "Generator alone", "Both stages"

Measured = dict[str, dict[str, float]]  # by stages, then by metric


def ranking_metrics(hits: NDArray[np.bool_], relevant_counts: Ints) -> dict[str, Floats]:
    """Each row's metrics. `hits` says which of its items are relevant, the best ranked first."""
    top = hits[:, :CUTOFF]
    discounts = 1 / np.log2(np.arange(CUTOFF) + 2)
    ideal = discounts.cumsum()[np.minimum(relevant_counts, CUTOFF) - 1]
    return {
        "Precision@1": top[:, 0].astype(np.float64),
        f"Precision@{CUTOFF}": top.sum(axis=1) / CUTOFF,
        f"Recall@{CUTOFF}": top.sum(axis=1) / relevant_counts,
        f"NDCG@{CUTOFF}": top @ discounts[: top.shape[1]] / ideal,
    }


def best_first(scores: Floats, count: int) -> Ints:
    count = min(count, scores.shape[1])
    best = np.argpartition(-scores, count - 1, axis=1)[:, :count]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)


def measure(
    task: Task, log: Examples, generator: CatalogueLogits, ranker: CatalogueLogits, set_size: int
) -> Measured:
    """Means over the test contexts that have a relevant item. Logged pairs are left out."""
    tested = np.arange(task.training_count, len(task.contexts))
    if not task.has_test_contexts:
        tested = np.unique(log.context_of)
    shape = len(task.contexts), len(task.items)
    logged = csr_array((np.ones(len(log)), (log.context_of, log.item)), shape=shape)
    parts: dict[str, list[dict[str, Floats]]] = defaultdict(list)
    for chunk in chunks(tested):
        seen = logged[chunk].toarray() > 0
        labels = task.labels(chunk) & ~seen
        if not (kept := labels.any(axis=1)).any():
            continue
        seen, labels = seen[kept], labels[kept]
        contexts = log.context_vocabulary.bags([task.contexts[c] for c in chunk[kept].tolist()])
        candidates = best_first(np.where(seen, -np.inf, generator.as_generator(contexts)), set_size)
        ranked = ranker.as_ranker(contexts, candidates)
        ranked[np.take_along_axis(seen, candidates, axis=1)] = -np.inf
        hits = np.take_along_axis(labels, candidates, axis=1)
        reordered = np.take_along_axis(hits, best_first(ranked, set_size), axis=1)
        parts[GENERATOR_ALONE].append(ranking_metrics(hits, labels.sum(axis=1)))
        parts[BOTH_STAGES].append(ranking_metrics(reordered, labels.sum(axis=1)))
    if not parts:
        raise SetupError("the log shows every relevant item, so none is left; lower --visits")
    return {
        stages: {name: float(np.concatenate([p[name] for p in some]).mean()) for name in some[0]}
        for stages, some in parts.items()
    }
