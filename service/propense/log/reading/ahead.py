"""Reads in a background thread. Arrow decodes without the GIL, so this overlaps the scoring."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

from propense.log.reading.batch import Batch

_BATCHES_AHEAD = 2


def read_ahead(batches: Iterable[Batch]) -> Generator[Batch, None, None]:
    """The same batches and errors, in order. Closing it stops the thread and closes `batches`.

    A `progress` callback behind `batches` is called from that thread.
    """
    iterator = iter(batches)
    reader = ThreadPoolExecutor(1, thread_name_prefix="read-ahead")
    try:
        pending = deque(reader.submit(next, iterator, None) for _ in range(_BATCHES_AHEAD))
        while (batch := pending.popleft().result()) is not None:
            pending.append(reader.submit(next, iterator, None))
            yield batch
    finally:
        reader.shutdown(cancel_futures=True)
        if isinstance(iterator, Generator):
            iterator.close()
