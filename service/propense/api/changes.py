"""Changes an experiment without undoing what someone else has just changed."""

from collections.abc import Awaitable, Callable

from pydantic_core import from_json

from propense.domain import limits
from propense.domain.errors import ConflictError, RequestError, StaleVersionError
from propense.domain.experiment import ExperimentConfig
from propense.store import versions
from propense.store.link import Link
from propense.store.models import model_field

# From the live version to the next configuration, and a word on where that came from.
Change = Callable[[versions.Version], Awaitable[tuple[ExperimentConfig, str]]]

_ATTEMPTS = 50


async def put_checked(
    link: Link, name: str, config: ExperimentConfig, source: str, expected: int | None
) -> bool:
    """Says whether the experiment is new."""
    for model in config.model_names:
        check_catalogue(
            config, model, from_json(await model_field(link, model, "summary"))["items"]
        )
    return await versions.put_experiment(link, name, config, source, expected)


def check_catalogue(config: ExperimentConfig, model: str, items: int) -> None:
    if items > limits.ARMS and config.catalogue_model == model and not config.has_only_models:
        raise RequestError(
            f"challenger: only another model can challenge {model!r}, whose {items} items are "
            f"more than the {limits.ARMS} that other policies take"
        )


async def change_live(link: Link, name: str, expected: int | None, change: Change) -> None:
    """Without an `expected` version, a change that loses a race is made again to the winner's."""
    for _ in range(_ATTEMPTS):
        live = await versions.live_version(link, name)
        if expected not in (None, live.number):
            raise versions.stale(name, live.number, expected)
        config, source = await change(live)
        try:
            await put_checked(link, name, config, source, live.number)
        except StaleVersionError:
            continue
        return
    raise ConflictError(f"{name!r} keeps being changed by others; try again")
