"""The config file. A start applies what was edited in it, and leaves other changes standing."""

import json
import logging
import tomllib
from pathlib import Path
from typing import Any

from propense.domain.errors import (
    RequestError,
    SetupError,
    StaleVersionError,
    UnavailableError,
    UnknownExperimentError,
    UnknownModelError,
)
from propense.domain.experiment import ExperimentConfig
from propense.domain.names import check_name
from propense.domain.validation import parse
from propense.experiments.service import ExperimentService
from propense.store.experiments import versions

logger = logging.getLogger(__name__)

_SOURCE = "config file"


def read_config_file(path: Path) -> dict[str, ExperimentConfig]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"{path}: cannot be read as UTF-8 TOML: {error}") from None
    tables: dict[str, Any] = document.pop("experiments", {})
    if document or not isinstance(tables, dict):
        found = next(iter(document), "experiments")
        raise SetupError(f"{path}: found {found!r}, but only [experiments.NAME] tables belong here")
    configs = {}
    for name, table in tables.items():
        try:
            as_json = json.dumps(table, default=str).encode()
            configs[check_name(name)] = parse(ExperimentConfig, as_json)
        except RequestError as error:
            raise SetupError(f"{path}: [experiments.{name}] {error}") from None
    return configs


async def apply_from_file(service: ExperimentService, name: str, in_file: ExperimentConfig) -> None:
    """Applies the fields that differ from what the file said when it was last applied."""
    while True:
        # Someone may be editing, or another replica starting.
        try:
            await _apply(service, name, in_file)
        except StaleVersionError:
            continue
        except UnavailableError:
            raise
        except RequestError as error:
            raise SetupError(f"the config file's [experiments.{name}] {error}") from None
        break
    for model in in_file.model_names:
        try:
            await service.model(model)
        except UnknownModelError:
            logger.warning("%s cannot use the model %s until it is uploaded", name, model)


async def _apply(service: ExperimentService, name: str, in_file: ExperimentConfig) -> None:
    async def put(config: ExperimentConfig, expected: int) -> None:
        await service.put(name, config, expected, _SOURCE, models_may_follow=True)

    earlier = await versions.last_from_file(service.link, name)
    try:
        live = await versions.live_version(service.link, name)
    except UnknownExperimentError:
        if earlier and not in_file.differences_from(earlier):
            logger.warning("%s is in the config file, but was deleted and stays so", name)
            return
        await put(in_file, versions.ABSENT)
        if earlier:
            logger.warning("%s was deleted, and is made again from the edited config file", name)
    else:
        earlier = earlier or ExperimentConfig()
        edited = in_file.differences_from(earlier)
        try:
            merged = live.config.with_fields(edited)
        except RequestError as error:
            raise SetupError(
                f"the config file's edits to {name} do not fit its live version {live.number}: "
                f"{error}"
            ) from None
        if merged != live.config:
            await put(merged, live.number)
        changed_elsewhere = live.config.differences_from(earlier).keys()
        if lost := merged.differences_from(live.config).keys() & changed_elsewhere:
            message = "%s: the edited config file replaces %s of version %d"
            logger.warning(message, name, ", ".join(sorted(lost)), live.number)
        if kept := merged.differences_from(in_file):
            message = "%s: keeping the live %s, which the config file does not have yet"
            logger.warning(message, name, ", ".join(kept))
    await versions.note_from_file(service.link, name, in_file)
