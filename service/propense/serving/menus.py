"""The arms that are eligible in a request, with all that depends only on them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pydantic_core import to_json

from propense.errors import RequestError
from propense.experiment import ExperimentConfig, arm_features, arm_ids
from propense.serving.messages import ChooseRequest
from propense.store.records import Slate
from propense_policies.situations import Features, Item

MAX_CACHED_ARMS = 100_000


@dataclass(eq=False)
class Menu:
    arms: tuple[str, ...]
    features: Mapping[str, Features]
    slate: Slate

    def offers(self, arm: str) -> bool:
        return arm in self.arms

    @cached_property
    def items(self) -> list[Item]:
        return [Item(arm, self.features.get(arm, {})) for arm in self.arms]


class Menus:
    """For one configuration. `offered` collects the arms that requests have brought."""

    def __init__(self, config: ExperimentConfig) -> None:
        self._config = config
        self._cached: dict[tuple[str, ...], Menu] = {}
        self._cached_arms = 0
        self.offered: set[str] = set()

    def of(self, request: ChooseRequest) -> Menu:
        if request.arms is None and not request.exclude:
            return self._configured
        arms = self._config.arm_ids if request.arms is None else arm_ids(request.arms)
        excluded = set(request.exclude or ())
        eligible = tuple(arm for arm in arms if arm not in excluded)
        if arms and not eligible:
            raise RequestError("exclude: it leaves no arm to choose from")
        if own_features := arm_features(request.arms or []):
            return self._build(eligible, own_features)
        if eligible not in self._cached:
            menu = self._build(eligible, {})
            self._cached_arms += len(eligible)
            if self._cached_arms > MAX_CACHED_ARMS:
                self._cached, self._cached_arms = {}, len(eligible)
            self._cached[eligible] = menu
        return self._cached[eligible]

    @cached_property
    def _configured(self) -> Menu:
        return self._build(self._config.arm_ids, {})

    def _build(self, arms: tuple[str, ...], own_features: Mapping[str, Features]) -> Menu:
        if not arms:
            raise RequestError("arms: give at least one, in the request or in the experiment")
        config = self._config
        self.offered.update(arms)
        features = {
            arm: known
            for arm in arms
            if (known := own_features.get(arm) or config.arm_features.get(arm))
        }
        return Menu(arms, features, slate_of(config, arms, features))


def slate_of(
    config: ExperimentConfig, arms: tuple[str, ...], features: Mapping[str, object], **more: object
) -> Slate:
    """archiver/rows.py turns this into columns of the log."""
    document = {
        "policy": config.policy,
        "floor": config.floor,
        "arms": arms,
        "arm_features": features,
    }
    return Slate.of(to_json(document | more))
