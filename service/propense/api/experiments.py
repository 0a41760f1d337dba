"""Routes that manage experiments: edits, versions, promotions and rollbacks."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field, RootModel

from propense.api.heavy_work import HeavyWork
from propense.api.hot_path import body_chunks, read_body
from propense.api.openapi import FILE_BODY, errors, request_body
from propense.api.parameters import CheckedName, ExpectedVersion, KeyHolder, Service
from propense.domain import limits
from propense.domain.experiment import ExperimentConfig
from propense.domain.messages import ExampleBatch, Taught
from propense.domain.validation import Strict, parse
from propense.experiments.arrivals import RefusalReport, refusal_reports
from propense.experiments.history import History, Span, VersionReport, history, version_reports
from propense.experiments.service import ModelSummary
from propense.experiments.status import ExperimentReport, ExperimentSummary
from propense.experiments.teaching import teach
from propense.experiments.verdicts import VerdictReport, live_verdict
from propense.store.trained.models import Upload

_Fields = RootModel[dict[str, Any]]


class RefusalList(BaseModel):
    refusals: list[RefusalReport]


class ExperimentList(BaseModel):
    experiments: list[ExperimentSummary]


class VersionList(BaseModel):
    versions: list[VersionReport] = Field(description="Newest first.")


class Promotion(Strict):
    require: Literal["better"] | None = Field(
        default=None, description="Refuse unless that is the verdict, and no guardrail is worse."
    )


class Rollback(Strict):
    version: int | None = Field(default=None, ge=1, description="By default, the one before.")


def _tagged(report: ExperimentReport, response: Response) -> ExperimentReport:
    # The tag is for If-Match. It stands for the configuration alone, so nothing may cache by it.
    response.headers.update({"etag": f'"{report.version}"', "cache-control": "no-store"})
    return report


def experiment_routes(work: HeavyWork) -> APIRouter:
    router = APIRouter(prefix="/experiments", tags=["experiments"], responses=errors(401, 403, 503))

    @router.get("")
    async def list_experiments(caller: KeyHolder) -> ExperimentList:
        return ExperimentList(experiments=await work.reports.summaries(caller))

    @router.get("/{name}", responses=errors(404, 422))
    async def get_experiment(name: CheckedName, response: Response) -> ExperimentReport:
        """The configuration, and what each arm has earned."""
        return _tagged(await work.report(name), response)

    @router.put(
        "/{name}",
        responses={
            201: {"model": ExperimentReport, "description": "Created."},
            **errors(404, 409, 412, 413, 422),
        },
        openapi_extra=request_body(ExperimentConfig),
    )
    async def put_experiment(
        service: Service,
        name: CheckedName,
        expected: ExpectedVersion,
        request: Request,
        response: Response,
    ) -> ExperimentReport:
        """Create an experiment or replace its configuration. What was learned is kept."""
        config = parse(ExperimentConfig, await read_body(request.receive))
        if await service.put(name, config, expected):
            response.status_code = 201
        return _tagged(await work.report(name), response)

    @router.patch(
        "/{name}",
        responses=errors(404, 409, 412, 413, 422),
        openapi_extra=request_body(ExperimentConfig),
    )
    async def patch_experiment(
        service: Service,
        name: CheckedName,
        expected: ExpectedVersion,
        request: Request,
        response: Response,
    ) -> ExperimentReport:
        """Replace only the fields that are given, each as a whole."""
        await service.patch(name, parse(_Fields, await read_body(request.receive)).root, expected)
        return _tagged(await work.report(name), response)

    @router.delete("/{name}", status_code=204, responses=errors(404, 412, 422))
    async def delete_experiment(
        service: Service, name: CheckedName, expected: ExpectedVersion
    ) -> None:
        """Stop an experiment, and drop its versions and what it learned. Its log stays."""
        await service.delete(name, expected)

    @router.get("/{name}/history", responses=errors(404, 422))
    async def get_history(service: Service, name: CheckedName, span: Span = "minutes") -> History:
        """Decisions and rewards over time."""
        return await history(service.link, name, span)

    @router.get("/{name}/refusals", responses=errors(404, 422))
    async def list_refusals(service: Service, name: CheckedName) -> RefusalList:
        """The deciding requests that were refused in the last five to ten minutes."""
        return RefusalList(refusals=await refusal_reports(service.link, name))

    @router.get("/{name}/versions", responses=errors(404, 422))
    async def list_versions(
        service: Service,
        name: CheckedName,
        before: Annotated[int | None, Query(ge=1, description="Only older than this.")] = None,
        limit: Annotated[int, Query(ge=1, le=100)] = 20,
    ) -> VersionList:
        return VersionList(versions=await version_reports(service.link, name, before, limit))

    @router.get("/{name}/verdict", responses=errors(404, 422))
    async def get_verdict(service: Service, name: CheckedName) -> VerdictReport:
        """Whether the challenger is better, on the decisions that have closed."""
        return VerdictReport(challenger=await live_verdict(service.link, name))

    @router.post(
        "/{name}/promote",
        responses=errors(404, 409, 412, 413, 422),
        openapi_extra=request_body(Promotion, required=False),
    )
    async def promote(
        service: Service,
        name: CheckedName,
        expected: ExpectedVersion,
        request: Request,
        response: Response,
    ) -> ExperimentReport:
        """Give the challenger all the traffic."""
        promotion = parse(Promotion, await read_body(request.receive) or b"{}")
        await service.promote(name, expected, proven=promotion.require == "better")
        return _tagged(await work.report(name), response)

    @router.post(
        "/{name}/rollback",
        responses=errors(404, 409, 412, 413, 422),
        openapi_extra=request_body(Rollback, required=False),
    )
    async def roll_back(
        service: Service,
        name: CheckedName,
        expected: ExpectedVersion,
        request: Request,
        response: Response,
    ) -> ExperimentReport:
        """Make an earlier configuration the newest version. What was learned is kept."""
        rollback = parse(Rollback, await read_body(request.receive) or b"{}")
        await service.roll_back(name, rollback.version, expected)
        return _tagged(await work.report(name), response)

    @router.post(
        "/{name}/teach",
        responses=errors(404, 409, 413, 422),
        openapi_extra=request_body(ExampleBatch),
    )
    async def teach_examples(service: Service, name: CheckedName, request: Request) -> Taught:
        """Teach the policy decisions that were made elsewhere. It is safe to repeat."""
        return await teach(service.link, name, await read_body(request.receive), service.pseudonyms)

    return router


class ModelList(BaseModel):
    models: list[ModelSummary]


def model_routes(work: HeavyWork) -> APIRouter:
    router = APIRouter(prefix="/models", tags=["models"], responses=errors(401, 403, 503))

    @router.get("")
    async def list_models(service: Service) -> ModelList:
        return ModelList(models=await service.models())

    @router.get("/{name}", responses=errors(404, 422))
    async def get_model(service: Service, name: CheckedName) -> ModelSummary:
        return await service.model(name)

    @router.put(
        "/{name}",
        responses={201: {"model": ModelSummary, "description": "Created."}, **errors(413, 422)},
        openapi_extra=FILE_BODY,
    )
    async def put_model(
        service: Service, caller: KeyHolder, name: CheckedName, request: Request, response: Response
    ) -> ModelSummary:
        """Store a file that `propense train` wrote. Experiments that use the name switch to it."""
        chunks = (chunk async for chunk, _ in body_chunks(request.receive, limits.MODEL_BYTES))
        summary, is_new = await work.put_model(await Upload.of(service.link, name, chunks), caller)
        if is_new:
            response.status_code = 201
        return summary

    @router.delete("/{name}", status_code=204, responses=errors(404, 409, 422))
    async def delete_model(service: Service, name: CheckedName) -> None:
        await service.delete_model(name)

    return router
