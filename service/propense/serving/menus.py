"""The arms that are eligible in a request, with all that depends only on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pydantic_core import to_json

from propense.domain.errors import RequestError
from propense.domain.experiment import ExperimentConfig, arm_features, arm_ids
from propense.domain.messages import ChooseRequest
from propense.store.records import Slate
from propense_policies.visits import Features, Item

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

    def __init__(
        self, config: ExperimentConfig, usual: Sequence[Item], digests: Sequence[str | None]
    ) -> None:
        """`usual` serves requests that bring no arms. `digests` name each policy's model."""
        self._usual = {item.id: item.features for item in usual}
        self._shared: dict[str, object] = {"policy": config.policy, "floor": config.floor}
        if config.challenger:
            self._shared["challenger"] = config.challenger
        for field, digest in zip(("model", "challenger_model"), digests, strict=False):
            self._shared |= {field: digest} if digest else {}
        self._cached: dict[tuple[str, ...], Menu] = {}
        self._cached_arms = 0
        self.offered: set[str] = set()

    def of(self, request: ChooseRequest) -> Menu:
        if request.arms is None and not request.exclude:
            return self._usual_menu
        arms = self._usual if request.arms is None else arm_ids(request.arms)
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

    def slate(self, arms: tuple[str, ...], features: Mapping[str, object], **more: object) -> Slate:
        """archiver/rows.py turns this into columns of the log."""
        return Slate.of(to_json(self._shared | {"arms": arms, "arm_features": features} | more))

    @cached_property
    def _usual_menu(self) -> Menu:
        return self._build(tuple(self._usual), {})

    def _build(self, arms: tuple[str, ...], own_features: Mapping[str, Features]) -> Menu:
        if not arms:
            raise RequestError("arms: give at least one, in the request or in the experiment")
        self.offered.update(arms)
        features = {
            arm: known for arm in arms if (known := own_features.get(arm) or self._usual.get(arm))
        }
        return Menu(arms, features, self.slate(arms, features))
