"""Routes that manage experiments."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request, Response
from pydantic import BaseModel, Field

from propense import limits
from propense.api.model_view import Effect, ModelReport, ModelView
from propense.api.openapi import errors, request_body
from propense.api.wire import read_body
from propense.experiment import ExperimentConfig, check_name
from propense.serving.odds import counting_odds
from propense.serving.recommender import Recommender
from propense.store import experiments as store
from propense.store.link import Link
from propense.store.models import model_field
from propense.validation import NAME_PATTERN, parse
from propense_policies import ContextualPolicy
from propense_policies.model_policy import ModelPolicy

_NAME_SCHEMA = {"pattern": f"^{NAME_PATTERN}$"}


class ArmReport(BaseModel):
    id: str
    pulls: int
    reward_sum: float
    mean: float = Field(description="0 while the arm is unplayed.")
    probability: float = Field(description="Its chance in a request with no arms and no context.")
    configured: bool = Field(description="False if it was removed, or came with a request.")
    effects: list[Effect] = Field(description="A contextual model's strongest, for this arm.")


class ExperimentSummary(BaseModel):
    name: str
    version: int
    config: ExperimentConfig
    decisions: int


class ExperimentReport(ExperimentSummary):
    arms: list[ArmReport]
    model: ModelReport | None = Field(description="Only for a contextual policy.")


class ExperimentList(BaseModel):
    experiments: list[ExperimentSummary]


async def report(link: Link, name: str) -> ExperimentReport:
    state = await store.read_state(link, name)
    configured = state.config.arm_ids
    # A fresh state lists its arms from the least to the most recently played.
    others = sorted(set(list(state.arms)[-limits.ARMS :]).difference(configured))
    eligible = configured or others
    view, policy = None, state.config.policy
    if isinstance(policy, ModelPolicy):
        file = await model_field(link, policy.name, "file")
        recommender = await asyncio.to_thread(Recommender, state.config, file)
        probabilities = await asyncio.to_thread(recommender.odds_without_context)
    else:
        view = await ModelView.read(link, state) if isinstance(policy, ContextualPolicy) else None
        odds = (view.odds(eligible) if view else counting_odds(state, eligible)) if eligible else ()
        probabilities = dict(zip(eligible, odds, strict=True))
    arms = []
    for position, arm in enumerate([*configured, *others]):
        totals = state.arms.get(arm, store.Totals())
        arms.append(
            ArmReport(
                id=arm,
                pulls=round(totals.pulls),
                reward_sum=totals.reward_sum,
                mean=totals.reward_sum / (totals.pulls or 1),
                probability=probabilities.get(arm, 0.0),
                configured=position < len(configured),
                effects=view.context_effects(arm) if view else [],
            )
        )
    return ExperimentReport(
        name=state.name,
        version=state.version,
        config=state.config,
        decisions=state.decisions,
        arms=arms,
        model=view.report() if view else None,
    )


async def _checked_name(name: Annotated[str, Path(json_schema_extra=_NAME_SCHEMA)]) -> str:
    return check_name(name)


CheckedName = Annotated[str, Depends(_checked_name)]


def experiment_routes(link: Link) -> APIRouter:
    router = APIRouter(prefix="/experiments", tags=["experiments"], responses=errors(401, 403, 503))

    @router.get("")
    async def list_experiments() -> ExperimentList:
        return ExperimentList(
            experiments=[
                ExperimentSummary(name=name, version=version, config=config, decisions=decisions)
                for name, version, config, decisions in await store.list_experiments(link)
            ]
        )

    @router.get("/{name}", responses=errors(404, 422))
    async def get_experiment(name: CheckedName) -> ExperimentReport:
        """The configuration, and what each arm has earned."""
        return await report(link, name)

    @router.put(
        "/{name}",
        responses={
            201: {"model": ExperimentReport, "description": "Created."},
            **errors(404, 413, 422),
        },
        openapi_extra=request_body(ExperimentConfig),
    )
    async def put_experiment(
        name: CheckedName, request: Request, response: Response
    ) -> ExperimentReport:
        """Create an experiment or replace its configuration. What was learned is kept."""
        config = parse(ExperimentConfig, await read_body(request.receive))
        if isinstance(config.policy, ModelPolicy):
            await model_field(link, config.policy.name, "digest")
        if await store.put_experiment(link, name, config):
            response.status_code = 201
        return await report(link, name)

    @router.delete("/{name}", status_code=204, responses=errors(404, 422))
    async def delete_experiment(name: CheckedName) -> None:
        """Stop an experiment and drop what it learned. Its log stays."""
        await store.delete_experiment(link, name)

    return router
