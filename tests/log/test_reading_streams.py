"""Sorting batches, counting repeated ids and reading ahead."""

import tempfile
import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from propense.domain.errors import LogError
from propense.log.read import hashes, spill
from propense.log.read.query import Query
from propense.log.read.reading import read_ahead, read_log
from propense.log.read.spill import in_time_order


@pytest.fixture(autouse=True)
def no_files_are_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield
    assert not list(tmp_path.iterdir())


def batch_of(steps, ids):
    columns = {
        "timestamp": steps,
        "reward": ids,
        "arm": [f"a{i}" for i in ids],
        "arms": [["b", f"a{i}"] for i in ids],
        "propensity": [0.5] * len(ids),
        "context": [i % 3 for i in ids],
    }
    query = Query(
        fields=frozenset({"timestamp", "arms", "context"}), probability_columns=("propensity",)
    )
    return next(read_log(pa.table(columns), query))


@pytest.mark.parametrize("boundaries", [[], [5], [0, 3, 3, 9, 50]])
def test_the_sort_is_stable_and_keeps_rows_whole(monkeypatch, boundaries):
    monkeypatch.setattr(spill, "MAX_ROWS", 16)
    steps = np.random.default_rng(0).integers(10, size=200)
    batches = [batch_of(steps[ids], ids) for ids in np.split(np.arange(200), 5)]
    seen = []
    for batch in in_time_order(batches, np.array(boundaries, dtype=np.int64) * 10**6):
        ids = batch.reward.astype(int).tolist()
        assert 0 < len(batch) == len(batch.probability_columns["propensity"]) <= 16
        assert batch.arm.to_pylist() == [f"a{i}" for i in ids]
        assert batch.arms.to_pylist() == [["b", f"a{i}"] for i in ids]
        contexts = [batch.context.values[code]["context"] for code in batch.context.index]
        assert contexts == [i % 3 for i in ids]
        assert len(batch.context.values) == len(set(contexts))
        seen += ids
    assert seen == np.argsort(steps, kind="stable").tolist()


def test_sorting_keeps_experiments_and_weights():
    weighted = replace(batch_of([2], [0]), experiment="x", weight=np.array([4.0]), context=None)
    batches = list(in_time_order([batch_of([1, 3], [1, 2]), weighted], np.array([0])))
    assert [(b.experiment, *b.weight) for b in batches] == [(None, 1), ("x", 4), (None, 1)]


@pytest.mark.parametrize("held", [100, 10**6])
def test_repeated_ids_are_counted(monkeypatch, held):
    monkeypatch.setattr(hashes, "HASHES_HELD", held)
    even = [f"{i:049}" for i in range(3_000)]
    mixed = [*map(str, range(3_000)), "", "1\0", "é", "x" * 600, "x" * 599 + "y"]
    with hashes.DuplicateCounter() as counter:
        assert counter.count() == 0
        counter.add(hashes.hash_ids(pa.array(even)))
        counter.add(hashes.hash_ids(pa.array(mixed)))
        assert counter.count() == 0
        counter.add(
            hashes.hash_ids(pa.array(["skipped", even[7], "12", "12", "x" * 600, "new"])[1:])
        )
        assert counter.count() == 4


def test_reading_ahead_keeps_the_order_of_batches_and_errors():
    def failing():
        yield from range(5)
        raise LogError("bad row")

    ahead = read_ahead(failing())
    assert [next(ahead) for _ in range(5)] == list(range(5))
    with pytest.raises(LogError, match="bad row"):
        next(ahead)


def test_closing_stops_the_thread_and_the_reader():
    threads = set(threading.enumerate())
    reader = (number for number in range(10**9))
    ahead = read_ahead(reader)
    next(ahead)
    ahead.close()
    assert set(threading.enumerate()) <= threads
    assert next(reader, None) is None


def test_an_id_has_one_hash_whatever_ids_are_beside_it():
    for length in range(14):
        ids = [("abcdefghijklm"[:length] + end)[1:] for end in "xy"]
        alike = hashes.hash_ids(pa.array(["skipped", *ids])[1:])
        assert alike.tolist() == hashes.hash_ids(pa.array([*ids, "z" * 30]))[:2].tolist()
        assert length == 0 or alike[0] != alike[1]


def test_ids_that_count_up_have_hashes_that_differ_and_spread_evenly():
    found = hashes.hash_ids(pa.array(np.arange(10**6)).cast(pa.string()))
    assert hashes.count_repeats([found]) == 0
    for bits in (found >> np.uint64(58), found & np.uint64(63)):
        assert np.bincount(bits.astype(int)) == pytest.approx([10**6 / 64] * 64, rel=0.05)
