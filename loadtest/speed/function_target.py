"""The benchmarks' `python:` target. It is apart, so that loading it imports little else."""

import numpy as np

from propense import Visits
from propense_policies.arrays import Floats, normalised


def cheapest_first(visits: Visits) -> list[Floats]:
    """Each candidate in inverse proportion to its price."""
    prices = ([arm.get("price", 1.0) for arm in arms] for arms in visits.arm_features)
    return [normalised(1 / np.array(row)) for row in prices]
