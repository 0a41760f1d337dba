"""Routes that manage experiments."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, RootModel

from propense.api.changes import change_live, put_checked
from propense.api.history import History, Span, history
from propense.api.openapi import errors, request_body
from propense.api.parameters import CheckedName, ExpectedVersion
from propense.api.report import ExperimentReport, ExperimentSummary, Reports
from propense.api.wire import read_body
from propense.domain.experiment import ExperimentConfig
from propense.domain.validation import parse
from propense.store import versions
from propense.store.link import Link

_Fields = RootModel[dict[str, Any]]


class ExperimentList(BaseModel):
    experiments: list[ExperimentSummary]


def tagged(report: ExperimentReport, response: Response) -> ExperimentReport:
    # The tag is for If-Match. It stands for the configuration alone, so nothing may cache by it.
    response.headers.update({"etag": f'"{report.version}"', "cache-control": "no-store"})
    return report


def experiment_routes(link: Link, reports: Reports) -> APIRouter:
    router = APIRouter(prefix="/experiments", tags=["experiments"], responses=errors(401, 403, 503))

    @router.get("")
    async def list_experiments() -> ExperimentList:
        return ExperimentList(experiments=await reports.summaries())

    @router.get("/{name}", responses=errors(404, 422))
    async def get_experiment(name: CheckedName, response: Response) -> ExperimentReport:
        """The configuration, and what each arm has earned."""
        return tagged(await reports.of(name), response)

    @router.put(
        "/{name}",
        responses={
            201: {"model": ExperimentReport, "description": "Created."},
            **errors(404, 412, 413, 422),
        },
        openapi_extra=request_body(ExperimentConfig),
    )
    async def put_experiment(
        name: CheckedName, expected: ExpectedVersion, request: Request, response: Response
    ) -> ExperimentReport:
        """Create an experiment or replace its configuration. What was learned is kept."""
        config = parse(ExperimentConfig, await read_body(request.receive))
        if await put_checked(link, name, config, "put", expected):
            response.status_code = 201
        return tagged(await reports.of(name), response)

    @router.patch(
        "/{name}",
        responses=errors(404, 409, 412, 413, 422),
        openapi_extra=request_body(ExperimentConfig),
    )
    async def patch_experiment(
        name: CheckedName, expected: ExpectedVersion, request: Request, response: Response
    ) -> ExperimentReport:
        """Replace only the fields that are given, each as a whole."""
        fields = parse(_Fields, await read_body(request.receive)).root

        async def patch(live: versions.Version) -> tuple[ExperimentConfig, str]:
            return live.config.with_fields(fields), "patch"

        await change_live(link, name, expected, patch)
        return tagged(await reports.of(name), response)

    @router.delete("/{name}", status_code=204, responses=errors(404, 422))
    async def delete_experiment(name: CheckedName) -> None:
        """Stop an experiment, and drop its versions and what it learned. Its log stays."""
        await versions.delete_experiment(link, name)

    @router.get("/{name}/history", responses=errors(404, 422))
    async def get_history(name: CheckedName, span: Span = "minutes") -> History:
        """Decisions and rewards over time."""
        return await history(link, name, span)

    return router
