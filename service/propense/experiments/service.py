"""Every change to experiments and their trained models, whoever asks for it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from propense.domain import limits
from propense.domain.callers import ITSELF, Caller
from propense.domain.errors import (
    ConflictError,
    ForbiddenError,
    RequestError,
    StaleVersionError,
    UnknownExperimentError,
    UnknownModelError,
    UnknownVersionError,
)
from propense.domain.experiment import SUM_NEEDS_A_RANGE, ExperimentConfig
from propense.domain.units import AS_THEY_ARE, Pseudonyms
from propense.domain.wording import why_unproven
from propense.experiments.transitions import carried_on, transition, undone_by_rollback
from propense.experiments.verdicts import judge_trial, live_verdict
from propense.store.audit_trail import AuditEntry, add_to_audit
from propense.store.catalogues.items import read_summary
from propense.store.erasure.fingerprints import read_fingerprints
from propense.store.erasure.units import erase_unit
from propense.store.experiments import versions
from propense.store.experiments.reading import ListedExperiment, list_experiments, read_experiment
from propense.store.experiments.versions import Version
from propense.store.redis.link import Link
from propense.store.trained import models
from propense.store.trained.models import Upload
from propense.store.verdicts.trials import read_trial
from propense_policies.rules.base import Policy
from propense_policies.trained.model import ModelFileError, digest_of, load_model


class _Next(NamedTuple):
    """The next configuration, a word on where it came from, and the policies that it undoes."""

    config: ExperimentConfig
    source: str
    undoes: Sequence[Policy] = ()


_Change = Callable[[Version], Awaitable[_Next]]

_ATTEMPTS = 50
_PROMOTED, _ENDED = "automatic promotion", "automatic end"


class ModelSummary(BaseModel):
    name: str
    digest: str = Field(description="Names this very file, in the log too.")
    bytes: int
    items: int
    stages: int
    notes: dict[str, str | int | float]


class ExperimentService:
    """Checks each change, and stores it as a version and in the audit trail.

    What was learned is kept. Given an `expected` version, a change fails unless that is the live
    one. Without, a change that loses a race is made again to the winner's version, and so undoes
    nothing.

    The name that a method is given must be within the caller's reach. It checks any other itself.
    """

    def __init__(
        self, link: Link, caller: Caller = ITSELF, pseudonyms: Pseudonyms = AS_THEY_ARE
    ) -> None:
        self.link, self._caller, self.pseudonyms = link, caller, pseudonyms

    async def config_of(self, name: str) -> ExperimentConfig:
        return (await versions.live_version(self.link, name)).config

    async def put(
        self,
        name: str,
        config: ExperimentConfig,
        expected: int | None = None,
        source: str = "put",
        *,
        models_may_follow: bool = False,
        undoes: Sequence[Policy] = (),
    ) -> bool:
        """Creates an experiment or replaces its configuration, and says whether it is new.

        The sticky units of the policies that it `undoes` draw again.
        """
        await self._check_reach(name, config)
        await self._check_range(name, config.reward_range)
        for model in config.model_names:
            try:
                _check_catalogue(config, await self.model(model))
            except UnknownModelError:
                if not models_may_follow:
                    raise
        if config.catalogue and not models_may_follow:
            await read_summary(self.link, config.catalogue)
        for _ in range(_ATTEMPTS):
            live = None
            with suppress(UnknownExperimentError):
                live = await versions.live_version(self.link, name)
            before, number = (live.config, live.number) if live else (None, versions.ABSENT)
            stored = carried_on(before, config)
            change = transition(before, stored, undoes)._replace(
                changed=list(stored.differences_from(before)) if before else (),
                actor=self._caller.name,
            )
            replaces = number if expected is None else expected
            try:
                outcome, _ = await versions.put_experiment(
                    self.link, name, stored, source, replaces, change
                )
            except StaleVersionError:
                if expected is not None:
                    raise
            else:
                return outcome == "created"
        raise _keeps_changing(name)

    async def _check_reach(self, name: str, config: ExperimentConfig) -> None:
        """Refuses a model or a catalogue beyond the caller's reach, unless it is in use already."""

        def used_by(one: ExperimentConfig) -> set[tuple[str, str]]:
            return {("model", model) for model in one.model_names} | (
                {("catalogue", one.catalogue)} if one.catalogue else set()
            )

        others = {one for one in used_by(config) if not self._caller.reaches(one[1])}
        with suppress(UnknownExperimentError):
            others = others and others - used_by(await self.config_of(name))
        for _, other in others:
            self._caller.check(other)

    async def _check_range(self, name: str, reward_range: tuple[float, float]) -> None:
        """Refuses a new range that what an arm has already earned could not have come from."""
        with suppress(UnknownExperimentError):
            if reward_range == (await self.config_of(name)).reward_range:
                return
            (low, high), stored = reward_range, await read_experiment(self.link, name)
            slack = 1e-9 * (high - low)
            for arm, totals in stored.arms.items():
                mean = totals.reward_sum / totals.pulls if totals.pulls >= 1 else low
                if not low - slack <= mean <= high + slack:
                    raise ConflictError(
                        f"reward_range: {arm[:64]!r} has earned {mean:.4g} on average, which lies "
                        f"outside [{low:g}, {high:g}]. Keep a range that holds it, or use a new "
                        "experiment for the new scale"
                    )

    async def patch(
        self, name: str, fields: Mapping[str, Any], expected: int | None = None
    ) -> None:
        """Replaces these fields, each as a whole."""

        def patched(live: ExperimentConfig) -> ExperimentConfig:
            config = live.with_fields(fields)
            starts_summing = config.reward_aggregation == "sum" != live.reward_aggregation
            if starts_summing and "reward_range" not in fields and live.reward_range == (0, 1):
                raise RequestError(SUM_NEEDS_A_RANGE)
            return config

        await self.edit(name, patched, "patch", expected)

    async def edit(
        self,
        name: str,
        change: Callable[[ExperimentConfig], ExperimentConfig],
        source: str,
        expected: int | None = None,
    ) -> None:
        """Replaces the configuration with what `change` makes of it."""

        async def edited(live: Version) -> _Next:
            return _Next(change(live.config), source)

        await self._change(name, expected, edited)

    async def promote(self, name: str, expected: int | None = None, proven: bool = False) -> None:
        """Gives the challenger all the traffic; with `proven`, only if its verdict allows."""

        async def promoted(live: Version) -> _Next:
            if live.config.challenger is None:
                raise ConflictError(f"challenger: {name!r} has none to promote")
            if not proven:
                return _Next(_promoted(live.config), "promote")
            # If this is of a later version than `live`, storing fails and all is read again.
            verdict = await live_verdict(self.link, name)
            if verdict is None or (why := why_unproven(verdict)):
                why = why if verdict else "its trial has just ended"
                raise ConflictError(f"require: the challenger is not proven, as {why}")
            return _Next(_promoted(live.config), versions.with_evidence("promote", verdict))

        await self._change(name, expected, promoted)

    async def settle_trial(self, name: str) -> str | None:
        """Promotes or ends an automatic challenger if its verdict says so, and tells which.

        Any number may call it at once: the step replaces only the version that it was judged on.
        """
        trial = await read_trial(self.link, name)
        if not (trial and (challenger := trial.live.config.challenger) and challenger.automatic):
            return None
        (verdict, step), config = await judge_trial(self.link, name, trial), trial.live.config
        if step.action == "end":
            config, source = config.with_fields({"challenger": None}), _ENDED
        elif step.action == "promote":
            config, source = _promoted(config), _PROMOTED
        else:
            return None
        await self.put(name, config, trial.live.number, versions.with_evidence(source, verdict))
        return source

    async def roll_back(
        self, name: str, to: int | None = None, expected: int | None = None
    ) -> None:
        """Makes an earlier configuration the newest version; by default, the one before."""

        async def earlier(live: Version) -> _Next:
            if not to and live.number == 1:
                raise UnknownVersionError(f"version: {name!r} has no earlier one to go back to")
            version = await versions.read_version(self.link, name, to or live.number - 1)
            # An arm is blocked for a reason that going back does not undo.
            config = version.config.with_fields({"blocked": live.config.blocked})
            if config.challenger and live.source == _PROMOTED:  # Or it would soon be undone again.
                by_hand = config.challenger.model_copy(update={"automatic": False})
                config = config.with_fields({"challenger": by_hand})
            since = range(version.number + 1, live.number + 1)
            undone = [one.config for one in await versions.read_versions(self.link, name, since)]
            return _Next(
                config, f"rollback to {version.number}", undone_by_rollback(undone, config)
            )

        await self._change(name, expected, earlier)

    async def delete(self, name: str, expected: int | None = None) -> None:
        """Stops an experiment, and drops its versions and what it learned. Its log stays."""
        await versions.delete_experiment(self.link, name, self._caller.name, expected)

    async def erase(self, unit: str) -> None:
        """Erases a unit from every experiment. The audit trail does not say which unit it was."""
        self._caller.require_unlimited("a unit is erased everywhere")
        if fault := self.pseudonyms.fault_with(await read_fingerprints(self.link), "Redis"):
            raise ConflictError(f"nothing was erased, as this service needs a restart: {fault}")
        # First, since an erasure that is cut short has changed things too.
        await add_to_audit(self.link, AuditEntry(actor=self._caller.name, action="erase unit"))
        await erase_unit(self.link, self.pseudonyms.spellings(unit))

    async def _change(self, name: str, expected: int | None, change: _Change) -> None:
        for _ in range(_ATTEMPTS):
            live = await versions.live_version(self.link, name)
            if expected not in (None, live.number):
                raise versions.stale(name, live.number, expected)
            config, source, undoes = await change(live)
            try:
                await self.put(name, config, live.number, source, undoes=undoes)
            except StaleVersionError:
                continue
            return
        raise _keeps_changing(name)

    async def model(self, name: str) -> ModelSummary:
        summary = await models.model_field(self.link, name, "summary")
        return ModelSummary.model_validate_json(summary)

    async def models(self) -> list[ModelSummary]:
        found = map(ModelSummary.model_validate_json, await models.model_summaries(self.link))
        return [model for model in found if self._caller.reaches(model.name)]

    async def put_model(self, upload: Upload) -> tuple[ModelSummary, bool]:
        """Makes an upload a model, which experiments switch to. Says whether its name is new."""
        try:
            file = await upload.read(self.link)
            summary = await asyncio.to_thread(_summarise, upload.name, file)
            for experiment in await self._serving(upload.name):
                _check_catalogue(experiment.config, summary)
            document, actor = summary.model_dump_json(), self._caller.name
            return summary, await upload.commit(self.link, summary.digest, document, actor)
        finally:
            await upload.discard(self.link)

    async def delete_model(self, name: str) -> None:
        for experiment in await self._serving(name):
            raise ConflictError(f"name: the experiment {experiment.name!r} is serving this model")
        await models.delete_model(self.link, name, self._caller.name)

    async def _serving(self, model: str) -> list[ListedExperiment]:
        """The experiments that a change to this model would affect. The caller must reach all."""
        found = [
            one for one in await list_experiments(self.link) if model in one.config.model_names
        ]
        if not all(self._caller.reaches(one.name) for one in found):
            raise ForbiddenError("name: this model is shared beyond what this key is for")
        return found


def _keeps_changing(name: str) -> ConflictError:
    return ConflictError(f"{name!r} keeps being changed by others; try again")


def _promoted(config: ExperimentConfig) -> ExperimentConfig:
    assert config.challenger is not None
    return config.with_fields({"policy": config.challenger.policy, "challenger": None})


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
