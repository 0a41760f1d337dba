"""Routes that list an experiment's versions, promote its challenger and roll it back."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from propense.api.changes import change_live
from propense.api.experiments import tagged
from propense.api.openapi import errors, request_body
from propense.api.parameters import CheckedName, ExpectedVersion
from propense.api.report import ExperimentReport, Reports
from propense.api.wire import read_body
from propense.domain.errors import ConflictError, UnknownVersionError
from propense.domain.experiment import ExperimentConfig
from propense.domain.validation import Strict, parse
from propense.store import versions
from propense.store.link import Link


class VersionReport(BaseModel):
    version: int
    created_at: datetime
    source: str = Field(description="put, patch, promote, rollback to N, or config file.")
    changed: list[str] = Field(description="The fields that differ from the version before.")
    config: ExperimentConfig


class VersionList(BaseModel):
    versions: list[VersionReport] = Field(description="Newest first.")


class Rollback(Strict):
    version: int | None = Field(default=None, ge=1, description="By default, the one before.")


def _report(version: versions.Version, before: versions.Version | None) -> VersionReport:
    return VersionReport(
        version=version.number,
        created_at=datetime.fromtimestamp(version.at_us / 1e6, UTC),
        source=version.source,
        changed=list(version.config.differences_from(before.config)) if before else [],
        config=version.config,
    )


def rollout_routes(link: Link, reports: Reports) -> APIRouter:
    router = APIRouter(
        prefix="/experiments/{name}", tags=["rollouts"], responses=errors(401, 403, 404, 422, 503)
    )

    @router.get("/versions")
    async def list_versions(
        name: CheckedName,
        before: Annotated[int | None, Query(ge=1, description="Only older than this.")] = None,
        limit: Annotated[int, Query(ge=1, le=100)] = 20,
    ) -> VersionList:
        newest = (await versions.live_version(link, name)).number
        newest = min(newest, before - 1) if before else newest
        found = await versions.read_versions(link, name, range(newest, newest - limit - 1, -1))
        pairs = zip(found[:limit], [*found[1:], None], strict=False)
        return VersionList(versions=[_report(*pair) for pair in pairs])

    @router.post("/promote", responses=errors(409, 412))
    async def promote(
        name: CheckedName, expected: ExpectedVersion, response: Response
    ) -> ExperimentReport:
        """Give the challenger all the traffic."""

        async def promoted(live: versions.Version) -> tuple[ExperimentConfig, str]:
            if live.config.challenger is None:
                raise ConflictError(f"challenger: {name!r} has none to promote")
            fields = {"policy": live.config.challenger.policy, "challenger": None}
            return live.config.with_fields(fields), "promote"

        await change_live(link, name, expected, promoted)
        return tagged(await reports.of(name), response)

    @router.post(
        "/rollback",
        responses=errors(409, 412, 413),
        openapi_extra=request_body(Rollback, required=False),
    )
    async def roll_back(
        name: CheckedName, expected: ExpectedVersion, request: Request, response: Response
    ) -> ExperimentReport:
        """Make an earlier configuration the newest version. What was learned is kept."""
        wanted = parse(Rollback, await read_body(request.receive) or b"{}").version

        async def earlier(live: versions.Version) -> tuple[ExperimentConfig, str]:
            if not wanted and live.number == 1:
                raise UnknownVersionError(f"version: {name!r} has no earlier one to go back to")
            version = await versions.read_version(link, name, wanted or live.number - 1)
            return version.config, f"rollback to {version.number}"

        await change_live(link, name, expected, earlier)
        return tagged(await reports.of(name), response)

    return router
