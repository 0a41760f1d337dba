"""Random streams that depend on the seed and the run, and never on the policy or its rivals."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    SHUFFLE = 0
    CHOICES = 1
    REWARDS = 2
    DELAYS = 3


def generator(seed: int, stream: Stream, run: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, run)))
