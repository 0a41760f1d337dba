"""Sorts a log by time."""

from collections.abc import Generator, Iterable

import numpy as np
from numpy.typing import NDArray

from propense.log.reading.batch import Batch


def in_time_order(
    batches: Iterable[Batch], boundaries: NDArray[np.int64]
) -> Generator[Batch, None, None]:
    raise NotImplementedError
