"""A trained model on a live catalogue: its generator retrieves, and its ranker ranks."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from propense_policies.arrays import NO_ARM, Floats, Ints, in_use, over_arms, pick
from propense_policies.catalogue.candidates import Source
from propense_policies.catalogue.filters import Mask
from propense_policies.catalogue.items import Catalogue
from propense_policies.catalogue.signals import signal_effects, signal_rows
from propense_policies.catalogue.tokens import code_of
from propense_policies.features.vocabulary import Array
from propense_policies.trained import networks
from propense_policies.trained.index import VectorIndex
from propense_policies.trained.model import TrainedModel
from propense_policies.trained.shortlists import ItemVectors
from propense_policies.visits import Features, Items, VisitBatch, ids_of

_VISITS_AT_ONCE = 256


class OnShelves:
    """An item that the model knows keeps the features that it was trained with."""

    def __init__(self, model: TrainedModel, stages: int) -> None:
        self._model = model
        self._ranker = model.ranker if stages == 2 else None
        self._places: tuple[tuple[int, int], Ints] | None = None  # in a catalogue, as of a change

    @cached_property
    def _vectors(self) -> ItemVectors:
        return ItemVectors.of(self._model, self._model.catalogue)

    @cached_property
    def _index(self) -> tuple[VectorIndex, Any]:
        """The index, and its items' codes."""
        codes = b"".join(code_of(item.id) for item in self._model.catalogue)
        return VectorIndex(*self._vectors.generator), np.frombuffer(codes, "<u8")

    def prepare(self) -> None:
        """Builds the index, which a request should not have to wait for."""
        _ = self._index

    def source(self, catalogue: Catalogue, context: Features) -> Source:
        index, codes = self._index
        if self._places is None or self._places[0] != (id(catalogue), catalogue.changes):
            self._places = (id(catalogue), catalogue.changes), catalogue.by_codes(codes)
        bags, places = self._model.contexts.bags([context]), self._places[1]
        query = networks.context_vectors(self._model.generator, bags)[0]

        def retrieve(mask: Mask, count: int) -> tuple[Ints, Array]:
            found, logits = index.search(query, places, mask, count)
            return found, np.exp(np.maximum(logits - logits.max(initial=-np.inf), -50))

        return retrieve

    def logits(self, visits: VisitBatch) -> Floats:
        """Those of the ranker if there is one, as (visits, candidates), with −∞ for padding."""
        parts = (
            visits.take(slice(at, at + _VISITS_AT_ONCE))
            for at in range(0, len(visits), _VISITS_AT_ONCE)
        )
        return np.vstack([self._logits(some) for some in parts])

    def _logits(self, visits: VisitBatch) -> Floats:
        model, network = self._model, self._ranker or self._model.generator
        used, candidates = in_use(visits.candidates, len(visits.items))
        ids, rows = pick(ids_of(visits.items), used), signal_rows(visits.items).take(used)
        known = model.places_of(ids)
        vectors, biases = (one[known] for one in self._of_network(self._vectors))
        if len(new := np.flatnonzero(known < 0)):
            unknown = Items(pick(ids, new), rows.take(new).own_fields)
            vectors[new], biases[new] = self._of_network(ItemVectors.of(model, unknown))
        contexts = networks.context_vectors(
            network, model.contexts.bags(pick(visits.contexts, visits.context_of))
        )
        if self._ranker:
            logits = networks.ranker_logits(
                network, contexts, vectors[candidates], biases[candidates]
            )
        else:
            logits = (contexts[:, None] * vectors[candidates]).sum(axis=2) + biases[candidates]
        if self._ranker and model.signals is not None:
            logits = logits + signal_effects(model.signals, rows.levels)[candidates]
        return np.where(candidates == NO_ARM, -np.inf, logits).astype(np.float64)

    def _of_network(self, vectors: ItemVectors) -> tuple[Array, Array]:
        return (self._ranker and vectors.ranker) or vectors.generator

    def probabilities(self, visits: VisitBatch, floor: float) -> Floats:
        is_arm = 1.0 * np.isfinite(logits := self.logits(visits))
        return np.asarray(
            (1 - floor) * scipy.special.softmax(logits, axis=1) + floor * is_arm / over_arms(is_arm)
        )
