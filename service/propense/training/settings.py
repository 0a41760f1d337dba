"""What can be set about training."""

from dataclasses import dataclass
from enum import StrEnum


class Loss(StrEnum):
    CE = "ce"
    IPS = "ips"
    TOPK_IPS = "topk-ips"
    TWO_STAGE_IPS = "two-stage-ips"


@dataclass(frozen=True)
class TrainingSettings:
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
