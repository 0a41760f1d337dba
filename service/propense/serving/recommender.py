"""Serves a trained model, in a thread, so that a large catalogue stalls no other experiment."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from propense.errors import RequestError, UnavailableError
from propense.experiment import ExperimentConfig
from propense.serving.menus import Menu, Menus, slate_of
from propense.serving.messages import ChooseRequest
from propense.serving.odds import Distribution
from propense.store.models import Catalogue
from propense_policies.base import Floats
from propense_policies.model_policy import ModelPolicy
from propense_policies.situations import Ints, Item
from propense_policies.trained.file import digest_of, load_model
from propense_policies.trained.odds import LISTED, Shelf, Shortlist, spread

_MAX_WAITING = 1024
_LOGITS_AT_ONCE = 400_000
_NONE = np.zeros(0, np.int64)


@dataclass(eq=False)
class _PartOfCatalogue(Menu):
    """Lists a few items, while the whole catalogue but for the exclusions is eligible."""

    catalogue: Collection[str]
    excluded: Collection[str]

    def offers(self, arm: str) -> bool:
        return arm in self.catalogue and arm not in self.excluded


@dataclass(frozen=True)
class _Job:
    request: ChooseRequest
    menu: Menu | None  # if the request brought its own arms
    excluded: Ints
    future: "asyncio.Future[Distribution]"


class Recommender:
    """Slow to build, so build it in a thread. The catalogue is the configured arms, if any."""

    def __init__(self, config: ExperimentConfig, file: bytes) -> None:
        assert isinstance(config.policy, ModelPolicy)
        self._config, self._policy = config, config.policy
        self._model = load_model(file)
        self.digest = digest_of(file)
        configured = [Item(arm, config.arm_features.get(arm, {})) for arm in config.arm_ids]
        self._items: Sequence[Item] = configured or self._model.catalogue
        self._ids = np.array([item.id for item in self._items], dtype=object)
        self._places = {item.id: place for place, item in enumerate(self._items)}
        self._shelf = Shelf(self._model, self._items)
        self.catalogue = Catalogue.of(self._items) if len(self._items) > LISTED else None
        self._random = np.random.default_rng()
        self._waiting: list[_Job] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, request: ChooseRequest, menus: Menus) -> "asyncio.Future[Distribution]":
        if len(self._waiting) >= _MAX_WAITING:
            raise UnavailableError("too many requests are waiting for this model")
        menu, excluded = None, _NONE
        if request.arms is not None:
            menu = menus.of(request)
        elif request.exclude:
            places = {self._places[arm] for arm in request.exclude if arm in self._places}
            if len(places) == len(self._items):
                raise RequestError("exclude: it leaves no arm to choose from")
            excluded = np.array(sorted(places), np.int64)
        self._waiting.append(
            _Job(request, menu, excluded, asyncio.get_running_loop().create_future())
        )
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._score_until_idle())
        return self._waiting[-1].future

    def odds_without_context(self) -> dict[str, float]:
        """In two stages, for one draw of candidate sets."""
        [shortlist] = self._shortlists(self._shelf, [ChooseRequest(experiment="any")], [_NONE])
        return dict(
            zip(self._places, spread(shortlist, len(self._items), _NONE).tolist(), strict=True)
        )

    async def _score_until_idle(self) -> None:
        at_once = max(1, min(32, _LOGITS_AT_ONCE // len(self._items)))
        while self._waiting:
            jobs, self._waiting = self._waiting[:at_once], self._waiting[at_once:]
            scoring = asyncio.ensure_future(asyncio.to_thread(self._score, jobs))
            await asyncio.wait([scoring])
            for position, job in enumerate(jobs):
                if job.future.cancelled():
                    continue
                if error := scoring.exception():
                    job.future.set_exception(error)
                else:
                    job.future.set_result(scoring.result()[position])

    def _shortlists(
        self, shelf: Shelf, requests: list[ChooseRequest], excluded: list[Ints]
    ) -> list[Shortlist]:
        contexts, policy = [request.context or {} for request in requests], self._policy
        return shelf.shortlists(
            contexts,
            excluded,
            self._config.floor,
            self._random,
            stages=policy.stages,
            sets=policy.sets,
        )

    def _score(self, jobs: list[_Job]) -> list[Distribution]:
        usual = [job for job in jobs if job.menu is None]
        requests, excluded = [job.request for job in usual], [job.excluded for job in usual]
        shortlists = iter(self._shortlists(self._shelf, requests, excluded) if usual else ())
        scored = []
        for job in jobs:
            if job.menu:
                shelf = Shelf(self._model, job.menu.items)
                [shortlist] = self._shortlists(shelf, [job.request], [_NONE])
                scored.append(
                    self._in_full(job.menu.items, spread(shortlist, len(job.menu.arms), _NONE))
                )
            elif self.catalogue:
                scored.append(self._by_reference(next(shortlists), job.excluded, self.catalogue))
            else:
                eligible = np.delete(np.arange(len(self._items)), job.excluded)
                odds = spread(next(shortlists), len(self._items), job.excluded)[eligible]
                scored.append(
                    self._in_full([self._items[place] for place in eligible.tolist()], odds)
                )
        return scored

    def _in_full(self, items: Sequence[Item], probabilities: Floats) -> Distribution:
        arms = tuple(item.id for item in items)
        features = {item.id: item.features for item in items if item.features}
        slate = slate_of(self._config, arms, features, model=self.digest)
        return Distribution(Menu(arms, features, slate), probabilities)

    def _by_reference(
        self, shortlist: Shortlist, excluded: Ints, catalogue: Catalogue
    ) -> Distribution:
        """Lists the shortlist, one other item, and the exclusions at probability 0.

        The other item is picked evenly from the rest and drawn with all their probability, which
        gives each of them exactly its own. So the arm that is drawn is always among those listed.
        """
        possible = shortlist.probabilities > 0
        places, probabilities = shortlist.places[possible], shortlist.probabilities[possible]
        weights = probabilities
        taken = np.sort(np.concatenate([places, excluded]))
        if shortlist.other > 0:
            rest = len(self._items) - len(taken)
            rank = self._random.integers(rest)
            stand_in = rank + np.searchsorted(taken - np.arange(len(taken)), rank, side="right")
            places = np.append(places, stand_in)
            weights = np.append(probabilities, shortlist.other * rest)
            probabilities = np.append(probabilities, shortlist.other)
        arms = tuple(self._ids[np.concatenate([places, excluded])].tolist())
        reference = {"catalogue": catalogue.digest, "other_probability": shortlist.other}
        slate = slate_of(self._config, arms, {}, model=self.digest, **reference)
        menu = _PartOfCatalogue(arms, {}, slate, self._places, arms[len(places) :])
        return Distribution(menu, np.append(probabilities, np.zeros(len(excluded))), weights)
