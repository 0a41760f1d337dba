"""Every change to experiments and their trained models, whoever asks for it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic import BaseModel, Field

from propense.domain import limits
from propense.domain.errors import (
    ConflictError,
    RequestError,
    StaleVersionError,
    UnknownModelError,
    UnknownVersionError,
)
from propense.domain.experiment import ExperimentConfig
from propense.store import models, versions
from propense.store.experiments import list_experiments
from propense.store.link import Link
from propense.store.versions import Version
from propense_policies.trained.model import ModelFileError, digest_of, load_model

# From the live version to the next configuration, and a word on where that came from.
_Change = Callable[[Version], Awaitable[tuple[ExperimentConfig, str]]]

_ATTEMPTS = 50


class ModelSummary(BaseModel):
    name: str
    digest: str = Field(description="Names this very file, in the log too.")
    bytes: int
    items: int
    stages: int
    notes: dict[str, str | int | float]


class ExperimentService:
    """Checks each change, and stores it as a version. What was learned is kept.

    Given an `expected` version, a change fails unless that is the live one. Without, a change that
    loses a race is made again to the winner's version, and so undoes nothing.
    """

    def __init__(self, link: Link) -> None:
        self.link = link

    async def put(
        self,
        name: str,
        config: ExperimentConfig,
        expected: int | None = None,
        source: str = "put",
        *,
        models_may_follow: bool = False,
    ) -> bool:
        """Creates an experiment or replaces its configuration, and says whether it is new."""
        for model in config.model_names:
            try:
                _check_catalogue(config, await self.model(model))
            except UnknownModelError:
                if not models_may_follow:
                    raise
        return await versions.put_experiment(self.link, name, config, source, expected)

    async def patch(
        self, name: str, fields: Mapping[str, Any], expected: int | None = None
    ) -> None:
        """Replaces these fields, each as a whole."""

        async def patched(live: Version) -> tuple[ExperimentConfig, str]:
            return live.config.with_fields(fields), "patch"

        await self._change(name, expected, patched)

    async def promote(self, name: str, expected: int | None = None) -> None:
        """Gives the challenger all the traffic."""

        async def promoted(live: Version) -> tuple[ExperimentConfig, str]:
            if live.config.challenger is None:
                raise ConflictError(f"challenger: {name!r} has none to promote")
            fields = {"policy": live.config.challenger.policy, "challenger": None}
            return live.config.with_fields(fields), "promote"

        await self._change(name, expected, promoted)

    async def roll_back(
        self, name: str, to: int | None = None, expected: int | None = None
    ) -> None:
        """Makes an earlier configuration the newest version; by default, the one before."""

        async def earlier(live: Version) -> tuple[ExperimentConfig, str]:
            if not to and live.number == 1:
                raise UnknownVersionError(f"version: {name!r} has no earlier one to go back to")
            version = await versions.read_version(self.link, name, to or live.number - 1)
            # An arm is blocked for a reason that going back does not undo.
            config = version.config.with_fields({"blocked": live.config.blocked})
            return config, f"rollback to {version.number}"

        await self._change(name, expected, earlier)

    async def delete(self, name: str) -> None:
        """Stops an experiment, and drops its versions and what it learned. Its log stays."""
        await versions.delete_experiment(self.link, name)

    async def _change(self, name: str, expected: int | None, change: _Change) -> None:
        for _ in range(_ATTEMPTS):
            live = await versions.live_version(self.link, name)
            if expected not in (None, live.number):
                raise versions.stale(name, live.number, expected)
            config, source = await change(live)
            try:
                await self.put(name, config, live.number, source)
            except StaleVersionError:
                continue
            return
        raise ConflictError(f"{name!r} keeps being changed by others; try again")

    async def model(self, name: str) -> ModelSummary:
        summary = await models.model_field(self.link, name, "summary")
        return ModelSummary.model_validate_json(summary)

    async def models(self) -> list[ModelSummary]:
        return list(map(ModelSummary.model_validate_json, await models.model_summaries(self.link)))

    async def put_model(self, name: str, file: bytes) -> tuple[ModelSummary, bool]:
        """Stores a model's file, and says whether its name is new. Experiments switch to it."""
        summary = await asyncio.to_thread(_summarise, name, file)
        for experiment in await list_experiments(self.link):
            _check_catalogue(experiment.config, summary)
        document = summary.model_dump_json()
        return summary, await models.put_model(self.link, name, file, summary.digest, document)

    async def delete_model(self, name: str) -> None:
        for experiment, _, config, _ in await list_experiments(self.link):
            if name in config.model_names:
                raise ConflictError(f"name: the experiment {experiment!r} is serving this model")
        await models.delete_model(self.link, name)


def _check_catalogue(config: ExperimentConfig, model: ModelSummary) -> None:
    is_shared = config.catalogue_model == model.name and not config.has_only_models
    if is_shared and model.items > limits.ARMS:
        raise RequestError(
            f"challenger: only another model can challenge {model.name!r}, whose {model.items} "
            f"items are more than the {limits.ARMS} that other policies take"
        )


def _summarise(name: str, file: bytes) -> ModelSummary:
    try:
        model = load_model(file)
    except ModelFileError as error:
        raise RequestError(f"body: the model file {error}") from None
    return ModelSummary(
        name=name,
        digest=digest_of(file),
        bytes=len(file),
        items=len(model.catalogue),
        stages=1 if model.ranker is None else 2,
        notes=dict(model.notes),
    )
