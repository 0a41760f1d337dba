"""Puts a worker's ASGI application together."""

from http import HTTPStatus
from importlib.metadata import version
from random import Random
from typing import NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from propense.api import metrics, openapi
from propense.api.access import Access, with_access
from propense.api.arrivals import arrival_routes
from propense.api.audit import audit_routes
from propense.api.catalogues import catalogue_routes
from propense.api.console import console_routes
from propense.api.deciding import Handlers
from propense.api.events import EventHandlers
from propense.api.experiments import experiment_routes, model_routes
from propense.api.health import health_routes
from propense.api.heavy_work import Call, HeavyWork
from propense.api.hot_path import HotPath
from propense.api.key import key_routes
from propense.api.large_requests import WholeRequest
from propense.api.ofrep import Ofrep
from propense.api.personalizer.events import Events
from propense.api.personalizer.retries import Retries
from propense.api.personalizer.routes import Personalizer
from propense.api.preview import preview_routes
from propense.api.public import PublicRates
from propense.api.refusal_counts import RefusalCounts
from propense.api.refusals import problem, refusal
from propense.api.segment import SegmentRoutes
from propense.api.units import unit_routes
from propense.domain.errors import RequestError
from propense.domain.messages import ChooseRequest
from propense.http.exchange import Site
from propense.serving.decider import Decider, Delegate
from propense.serving.events import EventTaker
from propense.serving.people import People
from propense.serving.rewards import Rewarder
from propense.serving.snapshots import Snapshots
from propense.store.decisions.writes import DecisionStore
from propense.store.rates.allowances import Allowances
from propense.store.redis.link import Link


class App(NamedTuple):
    site: Site
    decider: Decider
    work: HeavyWork

    async def do(self, job: WholeRequest | Call | ChooseRequest) -> object:
        """What a helper makes of a job from its worker."""
        if isinstance(job, WholeRequest):
            return await job.messages_from(self.site.app)
        if isinstance(job, Call):
            return await getattr(self.work, job.method)(*job.arguments)
        drawn = await self.decider.choose(job)
        metrics.count_decisions()
        return drawn


def create_app(link: Link, access: Access, people: People, delegate: Delegate | None) -> App:
    """The whole app. Make it inside the event loop that will serve it.

    A worker's has a `delegate` for large requests. Its helper's has none, and does them.
    """
    app = FastAPI(title="Propense", version=version("propense"), openapi_url=None)
    snapshots = Snapshots(link, loads_large_models=delegate is None)
    work = HeavyWork(link, snapshots, people, delegate)
    app.state.link, app.state.pseudonyms = link, people.pseudonyms
    app.include_router(experiment_routes(work))
    app.include_router(preview_routes(work))
    app.include_router(model_routes(work))
    app.include_router(catalogue_routes())
    app.include_router(audit_routes(link))
    app.include_router(unit_routes(link, people))
    app.include_router(arrival_routes(link))
    app.include_router(key_routes())
    app.include_router(health_routes(link))
    app.include_router(console_routes())
    app.include_router(openapi.document_routes(app))

    @app.exception_handler(RequestError)
    async def refuse(_: Request, error: RequestError) -> Response:
        return refusal(error)

    @app.exception_handler(RequestValidationError)
    async def refuse_parameter(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return refusal(RequestError(f"{first['loc'][-1]}: {first['msg']}"))

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        status = HTTPStatus(error.status_code)
        body = problem(status.name.lower(), f"{status.phrase}; /docs lists the routes")
        return JSONResponse(body.model_dump(), status, error.headers)

    store = DecisionStore(link, metrics.BATCH_SIZE.observe)
    decider = Decider(store, snapshots, Random(), metrics.decided.append, people, delegate)
    rewarder, refusals, taker = Rewarder(store, people), RefusalCounts(link), EventTaker(people)
    rates = PublicRates(Allowances(link), access.trusted_proxies)
    finders = (
        Handlers(decider, rewarder, refusals, rates, has_helper=delegate is not None).route_of,
        EventHandlers(taker, rates).route_of,
        SegmentRoutes(taker, access.keyring, rates).route_of,
        Personalizer(Events(decider, rewarder, refusals, Retries(link)), link).route_of,
        Ofrep(decider, link, rates).route_of,
    )
    hot_path = HotPath(refusals, rates, delegate)
    return App(with_access(access, finders, hot_path, app), decider, work)
