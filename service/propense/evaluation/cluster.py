"""An evaluation on a Dask cluster: each worker summarises some files, and the summaries add up.

A task depends on its files alone, so Dask can run it again on another worker if its own is lost.
"""

import logging
import operator
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import reduce
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from propense.domain.errors import LogError, SetupError, SpecError
from propense.evaluation.pipeline.breakdown import Breakdown, Counts
from propense.evaluation.pipeline.stream import (
    Log,
    Progress,
    check_surveyed_arms,
    no_progress,
    repeats_in,
    survey_of,
)
from propense.evaluation.pipeline.summary import Question, Summary
from propense.evaluation.pipeline.survey import Span, Survey
from propense.evaluation.results import Evaluation
from propense.evaluation.sums.additive import by_key
from propense.log.importers import sections
from propense.log.read.batch import Hashes
from propense.log.read.files import LogFile
from propense.log.read.hashes import count_repeats, in_ranges
from propense.log.read.query import Query
from propense.log.read.reading import FoundFiles, LogReader, NoDecisionsError
from propense.log.storage.local import LocalLocation
from propense.log.values.spellings import LogSpellings
from propense_policies.arrays import Bounds

LOCAL = "local"
# Each part fits its own model of the reward, which takes about a million rows to pay.
_PART_BYTES = 256 * 1024 * 1024
_PARTS_PER_THREAD = 2
_IDS_PER_RANGE = 4_000_000
_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
_CONNECT_S = 10
_WAIT_FOR_A_WORKER_S = 60


class _Surveyed(NamedTuple):
    files: FoundFiles
    survey: Survey | None  # None if the query wants none of their rows
    spellings: LogSpellings
    left_out: Counter[str]
    logging_only: Span


def judge_on_cluster(
    scheduler: str,
    source: Any,
    query: Query,
    reward_range: Bounds | None,
    question: Question,
    surveying: Progress,
    scoring: Progress,
) -> Evaluation:
    """Evaluates a log's files on the cluster at `scheduler`, or on a new one if it is LOCAL."""
    if isinstance(source, pa.Table):
        raise LogError("--scheduler reads files, which each worker opens itself; pass their paths")
    for spec in question.specs:
        if spec.build(0.0).learns:
            raise SpecError(
                spec.name,
                "it learns from all the rows before each one, so the log cannot be divided; leave "
                "out --scheduler, or train a model and evaluate that with file:PATH",
            )
    files = FoundFiles.at(source)
    with _connected(scheduler) as client:
        parts = _divide(files, _PARTS_PER_THREAD * sum(client.nthreads().values()))
        logs = _survey(client, parts, query, reward_range, surveying)
        if not logs:  # One reader of all the files can say why.
            logs = [Log.surveyed(source, query, reward_range)]
        return _judge(client, logs, question.for_log(logs[0]), scoring, files)


@contextmanager
def _connected(scheduler: str) -> Iterator[Any]:
    try:
        import distributed
    except ImportError:
        raise SetupError("--scheduler needs Dask: pip install 'propense[dask]'") from None
    with ExitStack() as stack:
        try:
            address: Any = scheduler
            if scheduler == LOCAL:
                address = stack.enter_context(local_cluster())
            client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)  # type: ignore[no-untyped-call]
            stack.enter_context(client).wait_for_workers(1, _WAIT_FOR_A_WORKER_S)
        except (OSError, ValueError) as error:
            raise SetupError(
                f"--scheduler {scheduler}: {error}. Give `local`, or the address of a Dask "
                "scheduler that has workers, such as tcp://10.0.0.5:8786"
            ) from None
        try:
            yield client
        except distributed.KilledWorker as error:
            raise SetupError(
                f"--scheduler {scheduler}: each worker that took a part of the log died, perhaps "
                f"for lack of memory ({error})"
            ) from None


def local_cluster(workers: int | None = None) -> Any:
    """A cluster on this machine, by default with a worker for each core."""
    import dask.config
    import distributed

    # Dask has malloc give memory back at once, and then every array costs page faults.
    dask.config.set({f"{_ENVIRONMENT}.MALLOC_TRIM_THRESHOLD_": None})
    return distributed.LocalCluster(  # type: ignore[no-untyped-call]
        n_workers=workers or os.cpu_count(),
        threads_per_worker=1,
        host="127.0.0.1",
        # Their status pages would otherwise listen on every interface.
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        silence_logs=logging.CRITICAL,
    )


def _divide(found: FoundFiles, least_count: int) -> list[FoundFiles]:
    """Runs of files, or of sections of large ones, of about equal size."""
    part_bytes = max(min(_PART_BYTES, sum(file.size for file in found.files) // least_count), 1)
    files = [one for file in found.files for one in sections(file, file.size // part_bytes)]
    numbered = zip(accumulate((file.size for file in files), initial=0), files, strict=False)
    return [
        FoundFiles([_with_absolute_path(file) for _, file in run])
        for _, run in groupby(numbered, lambda pair: pair[0] // part_bytes)
    ]


def _with_absolute_path(file: LogFile) -> LogFile:
    """The file, by a path that does not depend on a worker's working folder."""
    path = file.path
    return (
        replace(file, path=LocalLocation(path.absolute))
        if isinstance(path, LocalLocation)
        else file
    )


def _in_order(futures: list[Any], progress: Progress) -> Iterator[Any]:
    """The results, each as soon as those before it are there."""
    for done, future in enumerate(futures, 1):
        yield future.result()
        progress(done / len(futures))


def _survey(
    client: Any,
    parts: Sequence[FoundFiles],
    query: Query,
    reward_range: Bounds | None,
    progress: Progress,
) -> list[Log]:
    """A log for each part that has rows, all with the survey of the whole."""
    spellings = LogSpellings()
    for is_first_round in (True, False):
        given = query, reward_range, deepcopy(spellings)
        futures = [client.submit(_survey_part, part, *given, pure=False) for part in parts]
        found: list[_Surveyed] = list(
            _in_order(futures, progress if is_first_round else no_progress)
        )
        for one in found:
            spellings.include(one.spellings)
        if not spellings.has_decimals:  # Otherwise, whether 2.0 is 2 depends on the other parts.
            break
    surveys = [(one.files, one.survey) for one in found if one.survey]
    if not surveys:
        return []
    whole = reduce(operator.iadd, (deepcopy(survey) for _, survey in surveys))
    whole.left_out = sum((one.left_out for one in found), Counter())
    whole.logging_only = sum((one.logging_only for one in found), Span())
    starts = accumulate((survey.rows for _, survey in surveys), initial=0)
    # A stay's repeats may be in any part.
    everything = FoundFiles([file for part in parts for file in part.files])
    client.submit(check_surveyed_arms, everything, spellings, query, whole, pure=False).result()
    repeats = client.submit(repeats_in, everything, query, whole, pure=False).result()
    return [
        Log(files, query, spellings, whole, survey, number, len(surveys), start, repeats)
        for number, ((files, survey), start) in enumerate(zip(surveys, starts, strict=False))
    ]


def _survey_part(
    files: FoundFiles, query: Query, reward_range: Bounds | None, spellings: LogSpellings
) -> _Surveyed:
    reader = LogReader(files, deepcopy(spellings))
    try:
        survey = survey_of(reader, query, reward_range, no_progress)
    except NoDecisionsError:
        survey = None
    return _Surveyed(
        files,
        survey,
        reader.spellings,
        Counter(reader.left_out),
        Span.of(reader.logging_only_times),
    )


def _judge(
    client: Any, logs: list[Log], question: Question, progress: Progress, files: FoundFiles
) -> Evaluation:
    whole, terms = logs[0].survey, question.terms(logs[0])
    # The whole survey is sent once, as a task's result, which Dask can make again if it is lost.
    shared = client.submit(deepcopy, whole, pure=False)

    def on_each(task: Callable[..., Any], *arguments: Any) -> list[Any]:
        return [
            client.submit(task, replace(log, survey=log.part), shared, *arguments, pure=False)
            for log in logs
        ]

    breakdown = None
    if by := question.by:
        breakdown = Breakdown(reduce(by_key, _in_order(on_each(_count, by), no_progress)))
    range_count = -(-whole.rows // _IDS_PER_RANGE)
    results = on_each(_summarise, question, breakdown, range_count)
    summaries, *ranges = (
        client.map(operator.itemgetter(place), results, pure=False)
        for place in range(1 + range_count)
    )
    repeats = client.map(_count_repeats, ranges, pure=False)
    del results, ranges  # Dask frees them once it no longer needs them.

    in_order = _in_order(summaries, progress)
    total: Summary = next(in_order)
    for later in in_order:
        for candidate in total.candidates:
            candidate.checkpoint(terms)
        total += later
    if whole.all_timed and not whole.in_time_order:  # A run of parts is then no stretch of time.
        for candidate in total.candidates:
            candidate.history.clear()
    counts = [count for count in client.gather(repeats) if count is not None]
    whole_log = replace(logs[0], source=files)
    return total.conclude(whole_log, question, breakdown, sum(counts) if counts else None)


def _count(log: Log, whole: Survey, by: Sequence[str]) -> Counts:
    return Breakdown.count(by, replace(log, survey=whole))


def _summarise(
    log: Log, whole: Survey, question: Question, breakdown: Breakdown | None, range_count: int
) -> tuple[Any, ...]:
    """A part's summary, and then the hashes of its ids in each range."""
    hashes: list[Hashes] = []
    summary = Summary.of(replace(log, survey=whole), question, breakdown, hashes.append)
    return summary, *map(np.copy, in_ranges(hashes, range_count))


def _count_repeats(pieces: list[Hashes]) -> int | None:
    return count_repeats(pieces) if any(map(len, pieces)) else None
