"""The work of the admin routes that may involve a large model, which a worker must not load."""

from typing import NamedTuple, TypeVar

from propense.domain.callers import Caller
from propense.domain.messages import ChooseRequest
from propense.experiments.preview import Preview, preview
from propense.experiments.service import ExperimentService, ModelSummary
from propense.experiments.status import ExperimentReport, Reports
from propense.serving.decider import Delegate
from propense.serving.people import People
from propense.serving.snapshots import LargeModelsError, Snapshots
from propense.store.redis.link import Link
from propense.store.trained.models import PIECE_BYTES, Upload

T = TypeVar("T")


class Call(NamedTuple):
    """A method of HeavyWork for another process to call."""

    method: str
    arguments: tuple[object, ...]


class HeavyWork:
    """Does each job here if it is light, and otherwise hands it to `delegate`."""

    def __init__(
        self, link: Link, snapshots: Snapshots, people: People, delegate: Delegate | None
    ) -> None:
        self._link, self._snapshots, self._delegate = link, snapshots, delegate
        self._people = people
        self.reports = Reports(link, snapshots)

    async def report(self, name: str) -> ExperimentReport:
        try:
            return await self.reports.of(name)
        except LargeModelsError as error:
            return await self._elsewhere(ExperimentReport, Call("report", (name,)), error.models)

    async def preview(self, request: ChooseRequest) -> Preview:
        try:
            return await preview(self._link, self._snapshots, self._people, request)
        except LargeModelsError as error:
            return await self._elsewhere(Preview, Call("preview", (request,)), error.models)

    async def put_model(self, upload: Upload, caller: Caller) -> tuple[ModelSummary, bool]:
        if self._delegate and upload.size > PIECE_BYTES:
            return await self._elsewhere(tuple, Call("put_model", (upload, caller)), ())
        return await ExperimentService(self._link, caller).put_model(upload)

    async def _elsewhere(self, kind: type[T], call: Call, models: tuple[str, ...]) -> T:
        assert self._delegate is not None
        result = await self._delegate(call, models)
        assert isinstance(result, kind)
        return result
