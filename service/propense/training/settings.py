"""What can be set about training."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Self


class Loss(StrEnum):
    """The generator's losses, which docs/training.md defines."""

    CE = "ce"
    IPS = "ips"
    TOPK_IPS = "topk-ips"
    TWO_STAGE_IPS = "two-stage-ips"


class Preset(StrEnum):
    """The names of the ready-made settings in PRESETS."""

    DEFAULT = "default"
    PAPER = "paper"  # the published code of Ma et al., 2020


@dataclass(frozen=True)
class TrainingSettings:
    """The settings of one training. The defaults are those of `propense train`."""

    loss: Loss = Loss.TWO_STAGE_IPS
    seed: int = 0
    epochs: int = 20
    patience: int = 5  # epochs without a better validation score
    learning_rate: float = 0.05
    batch_size: int = 256
    width: int = 32
    hidden: int = 64
    set_size: int = 30  # k: the logged item and k − 1 draws. Also the K of topk-ips
    sets: int = 20  # τ
    alpha: float = 0.001
    clip: tuple[float, float] | None = (0.01, 10.0)
    normalise: bool = False  # divide the weights by their batch mean
    # Divides the generator's logits when two-stage-ips draws its sets, and nowhere else.
    temperature: float = math.e
    weight_decay: float = 0.0  # this times each weight is added to its gradient
    least_steps: int = 40  # in an epoch, which goes over a small log several times
    shuffles: bool = (
        True  # Otherwise batches come in the log's order, and a last short one is left.
    )
    spread: float = 0.1  # of the first weights of the context's and the items' tables

    def overridden(self, **given: Any) -> Self:
        """These settings, with each of `given` that is not None."""
        return replace(self, **{name: value for name, value in given.items() if value is not None})


PRESETS = {
    Preset.DEFAULT: TrainingSettings(),
    Preset.PAPER: TrainingSettings(
        patience=20,
        batch_size=128,
        sets=100,
        normalise=True,
        weight_decay=1e-4,
        least_steps=1,
        shuffles=False,
        spread=1.0,
    ),
}
