"""A network's logits over a whole catalogue, and how good the rankings are that they give."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from propense.domain.errors import SetupError
from propense.studies.two_stage.task import Task, chunks
from propense.training.examples import Examples
from propense_policies.arrays import Floats, Ints
from propense_policies.features.vocabulary import Bags
from propense_policies.trained import networks
from propense_policies.trained.networks import EncodedItems, NetworkWeights

CUTOFF = 10
GENERATOR_ALONE, BOTH_STAGES = "Generator alone", "Both stages"

Measured = dict[str, dict[str, float]]  # by stages, then by metric


class CatalogueLogits:
    """A network with its items' vectors, which are worked out once for all contexts."""

    def __init__(self, weights: NetworkWeights, items: EncodedItems) -> None:
        self._weights = weights
        self._vectors, self._biases = networks.item_vectors(weights, items)

    def as_generator(self, contexts: Bags) -> Floats:
        vectors = networks.context_vectors(self._weights, contexts)
        logits = networks.generator_logits(vectors, self._vectors, self._biases)
        return np.asarray(logits, np.float64)

    def as_ranker(self, contexts: Bags, places: Ints) -> Floats:
        """The ranker's logits of `places`: (contexts, k), or (k,) if they share their items."""
        vectors = networks.context_vectors(self._weights, contexts)
        items = self._vectors[places], self._biases[places]
        return np.asarray(networks.ranker_logits(self._weights, vectors, *items), np.float64)


class Popularity:
    """Scores each item by the reward that it earned in the log, whatever the context."""

    def __init__(self, log: Examples) -> None:
        self._earned = np.bincount(log.item, log.reward, minlength=len(log.catalogue))

    def as_generator(self, contexts: Bags) -> Floats:
        return np.tile(self._earned.astype(np.float64), (len(contexts.slots), 1))


class LabelledChunk(NamedTuple):
    """Some contexts that have a relevant item left. The masks are (contexts, items)."""

    contexts: Bags
    seen: NDArray[np.bool_]  # left out of the rankings
    labels: NDArray[np.bool_]  # relevant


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


def tested_contexts(task: Task, log: Examples) -> Ints:
    if task.has_test_contexts:
        return np.arange(task.training_count, len(task.contexts))
    return np.unique(log.context_of)


def labelled_chunks(
    task: Task, log: Examples, contexts: Ints, with_misses: bool = False
) -> Iterator[LabelledChunk]:
    """Logged pairs are left out. `with_misses`, only the rewarded are, and they stay relevant."""
    shape = len(task.contexts), len(task.items)
    marks = log.reward if with_misses else np.ones(len(log))
    logged = csr_array((marks, (log.context_of, log.item)), shape=shape)
    for chunk in chunks(contexts):
        seen = logged[chunk].toarray() > 0
        labels = task.labels(chunk) & (with_misses | ~seen)
        if (kept := labels.any(axis=1)).any():
            bags = log.context_vocabulary.bags([task.contexts[c] for c in chunk[kept].tolist()])
            yield LabelledChunk(bags, seen[kept], labels[kept])


def measure(
    labelled: Iterable[LabelledChunk],
    generator: CatalogueLogits | Popularity,
    ranker: CatalogueLogits,
    set_size: int,
) -> Measured:
    """Means over the labelled contexts."""
    parts: dict[str, list[dict[str, Floats]]] = defaultdict(list)
    for contexts, seen, labels in labelled:
        candidates = best_first(np.where(seen, -np.inf, generator.as_generator(contexts)), set_size)
        ranked = ranker.as_ranker(contexts, candidates)
        ranked[np.take_along_axis(seen, candidates, axis=1)] = -np.inf
        hits = np.take_along_axis(labels & ~seen, candidates, axis=1)
        reordered = np.take_along_axis(hits, best_first(ranked, set_size), axis=1)
        parts[GENERATOR_ALONE].append(ranking_metrics(hits, labels.sum(axis=1)))
        parts[BOTH_STAGES].append(ranking_metrics(reordered, labels.sum(axis=1)))
    if not parts:
        raise SetupError("the log shows every relevant item, so none is left; lower --visits")
    return {
        stages: {name: float(np.concatenate([p[name] for p in some]).mean()) for name in some[0]}
        for stages, some in parts.items()
    }
