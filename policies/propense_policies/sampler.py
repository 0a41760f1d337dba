"""The one place where an arm is drawn. What it draws from is what gets logged."""

from bisect import bisect_right

import numpy as np

from propense_policies.base import Floats


def with_floor(probabilities: Floats, floor: float) -> Floats:
    """Mix in just enough of the uniform distribution to give each of K arms `floor / K`."""
    even = 1 / int(probabilities.shape[-1])
    least: Floats = probabilities.min(axis=-1, keepdims=True)
    shortfall = np.maximum(floor * even - least, 0.0)
    uniform_share = shortfall / np.maximum(even - least, 1e-300)
    # The maximum only mends rounding, which could leave the least an ulp under the floor.
    mixed = (1 - uniform_share) * probabilities + uniform_share * even
    return np.maximum(mixed, floor / int(probabilities.shape[-1]))


class Sampler:
    """Draws from one policy's probabilities after applying the floor."""

    __slots__ = ("_edges", "probabilities")

    def __init__(self, probabilities: Floats, floor: float) -> None:
        self.probabilities = with_floor(probabilities, floor)
        cumulative = np.cumsum(self.probabilities)
        self._edges: list[float] = (cumulative / cumulative[-1]).tolist()

    def draw(self, uniform: float) -> int:
        """The arm that a uniform number in [0, 1) selects; never one of probability 0."""
        return bisect_right(self._edges, uniform)
