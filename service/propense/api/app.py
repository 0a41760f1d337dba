"""Puts a worker's ASGI application together."""

from http import HTTPStatus
from importlib.metadata import version
from random import Random

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from propense.api import metrics, openapi
from propense.api.access import Access, with_access
from propense.api.console import console_routes
from propense.api.deciding import PATHS, Handlers
from propense.api.experiments import experiment_routes, model_routes
from propense.api.health import health_routes
from propense.api.hot_path import with_hot_path
from propense.api.refusals import problem, refusal
from propense.domain.errors import RequestError
from propense.experiments.service import ExperimentService
from propense.experiments.status import Reports
from propense.serving.decider import Decider
from propense.serving.rewards import Rewarder
from propense.serving.snapshots import Snapshots
from propense.store.decisions import DecisionStore
from propense.store.link import Link


def create_app(link: Link, access: Access) -> ASGIApp:
    """The whole app. Make it inside the event loop that will serve it."""
    app = FastAPI(title="Propense", version=version("propense"), redoc_url=None)
    snapshots = Snapshots(link)
    service, reports = ExperimentService(link), Reports(link, snapshots)
    app.include_router(experiment_routes(service, reports))
    app.include_router(model_routes(service))
    app.include_router(health_routes(link))
    app.include_router(console_routes())
    app.openapi = lambda: openapi.document(app)  # type: ignore[method-assign]

    @app.exception_handler(RequestError)
    async def refuse(_: Request, error: RequestError) -> Response:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    async def refuse_parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refusal(RequestError(f"{first['loc'][-1]}: {first['msg']}"))

    @app.exception_handler(HTTPException)
    async def no_such_route(request: Request, error: HTTPException) -> Response:
        status, headers = HTTPStatus(error.status_code), error.headers or {}
        if request.scope["path"] in PATHS:
            status, headers = HTTPStatus.METHOD_NOT_ALLOWED, {"allow": "POST"}
        response = problem(status, status.name.lower(), f"{status.phrase}; /docs lists the routes")
        response.headers.update(headers)
        return response

    store = DecisionStore(link, metrics.BATCH_SIZE.observe)
    handlers = Handlers(Decider(store, snapshots, Random()), Rewarder(store))
    return with_access(access, with_hot_path(handlers, app))
