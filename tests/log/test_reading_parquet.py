"""Parquet logs, ours and other people's, and the folders that hold them."""

import gzip
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from propense.domain.errors import LogError
from propense.log.format import EXPERIMENT_KEY, FORMAT_KEY, SCHEMA
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from propense.log.values.times import parse_time

EVERYTHING = Query(
    fields=frozenset(
        {"arms", "probabilities", "timestamp", "decision_id", "reward_low", "reward_high"}
    )
)
ROW = {
    "decision_id": "d",
    "timestamp": parse_time("2024-03-15"),
    "arms": ["a", "b"],
    "probabilities": [0.25, 0.75],
    "arm": "b",
    "propensity": 0.75,
    "reward": 1.0,
    "reward_low": 0.0,
    "reward_high": 1.0,
}


def write_own(path, *changes, experiment="headline", version="1", **options):
    """A file of our format with one row for each change to ROW."""
    schema = SCHEMA.with_metadata({FORMAT_KEY: version, EXPERIMENT_KEY: experiment})
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [ROW | change for change in changes or [{}]]
    pq.write_table(pa.Table.from_pylist(rows, schema), path, **options)
    return path


def write_other(path, **columns):
    pq.write_table(pa.table({"arm": ["a"], "propensity": [0.5], "reward": [1]} | columns), path)
    return path


def read(*paths, query=EVERYTHING):
    return list(read_log(paths, query))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.parquet"


def test_our_own_log(path):
    other = {"arms": ["1.0", "b", "a"], "probabilities": [0.75, 0, 0.25], "arm": "1.0"}
    (batch,) = read(write_own(path, {}, other | {"decision_id": "e", "reward": 0.0}))
    assert (batch.source, batch.experiment) == (str(path), "headline")
    assert batch.arm.to_pylist() == ["b", "1.0"]
    assert batch.arms.type.value_type == pa.dictionary(pa.int32(), pa.string())
    assert batch.arm_position.tolist() == [1, 0]
    assert batch.timestamp.tolist() == [1_710_460_800_000_000] * 2
    assert batch.reward_high.tolist() == [1, 1]

    second = batch.take([1])
    assert (second.rows.tolist(), second.reward.tolist()) == ([2], [0])
    assert second.decision_id.to_pylist() == ["e"]
    assert second.arms.to_pylist() == [other["arms"]]
    assert second.probabilities.offsets.to_pylist() == [0, 3]
    assert batch.take(batch.reward > 0).rows.tolist() == [1]


def test_fields_that_nobody_asked_for_are_not_read(path):
    (batch,) = read(write_own(path, {"arms": None, "decision_id": None}), query=Query())
    assert (batch.arms, batch.decision_id, batch.timestamp) == (None, None, None)


@pytest.mark.parametrize("good_rows", [0, 4])
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        *(("propensity", value, "above 0") for value in (-0.69, 0.0, 1.2, np.nan, None)),
        ("reward", np.inf, "finite"),
        ("arm", None, "an id"),
        ("arm", "", "an id"),
        ("arms", None, "a list"),
        ("arms", [], "a list"),
        ("arms", ["b", None], "an id"),
        ("arms", ["b", "b"], "only once"),
        ("arms", ["a", "c"], "hold the row's arm, 'b'"),
        ("probabilities", [1.0], "each of the arms"),
        ("probabilities", [-0.25, 1.25], "from 0 to 1"),
        ("probabilities", [np.nan, 0.75], "from 0 to 1"),
        ("probabilities", [0.5, 0.75], "sum to 1"),
        ("probabilities", [0.75, 0.25], "agree"),
        ("timestamp", None, "a time"),
        ("decision_id", None, "an id"),
        ("reward_high", 0.0, "more than reward_low"),
    ],
)
def test_a_bad_row_is_refused_by_file_row_and_column(path, good_rows, column, value, message):
    write_own(path, *[{}] * good_rows, {column: value}, row_group_size=3)
    place = rf"log\.parquet, row {good_rows + 1}, column '{column}'"
    with pytest.raises(LogError, match=f"{place}.*{message}"):
        read(path)


@pytest.mark.parametrize("third", [0.33, 0.333, float(np.float32(1 / 3))])
def test_rounded_probabilities_are_tolerated(path, third):
    row = {"arms": ["a", "b", "c"], "probabilities": [third] * 3, "propensity": 1 / 3}
    assert read(write_own(path, row))[0].propensity.tolist() == [1 / 3]


@pytest.mark.parametrize(
    ("column", "name"),
    [
        (pa.array([3], pa.uint8()), "3"),
        (pa.array([3.0]), "3"),
        (pa.array([Decimal("3.00")]), "3"),
        (pa.array([b"a"]), "a"),
        (pa.array(["a"], pa.large_string()), "a"),
        (pa.array(["a"], pa.string_view()), "a"),
        (pa.array([UUID(int=7).bytes], pa.uuid()), str(UUID(int=7))),
        (pa.DictionaryArray.from_arrays(pa.array([1], pa.int8()), ["", "a"]), "a"),
    ],
)
def test_other_types_of_ids(path, column, name):
    arms = pa.LargeListArray.from_arrays([0, 1], column)
    (batch,) = read(write_other(path, arm=column, arms=arms))
    assert (batch.arm.to_pylist(), batch.arms.to_pylist()) == ([name], [[name]])


def test_other_types_of_numbers_and_times(path):
    time = pa.array([1_710_460_800_000_000_001], pa.timestamp("ns"))
    write_other(path, propensity=[Decimal("0.30")], reward=[True], timestamp=time)
    (batch,) = read(path, query=Query(since=parse_time("2024-03-15")))
    assert (batch.propensity.tolist(), batch.reward.tolist()) == ([0.3], [1])


@pytest.mark.parametrize("column", ["arm", "propensity", "arms", "timestamp", "decision_id"])
@pytest.mark.parametrize(
    "values", [[{"x": 1}], [[[1]]], [None], [b"\xff"], pa.array([b"\xff"]).view(pa.string())]
)
def test_a_column_of_the_wrong_type_is_refused(path, column, values):
    with pytest.raises(LogError, match=f"row 1, column '{column}'"):
        read(write_other(path, **{column: values}))


def test_wide_rows_come_in_smaller_batches(path):
    rows, width = 1_500, 1_000
    items = pa.array(np.tile(np.arange(width), rows))
    arms = pa.FixedSizeListArray.from_arrays(items, width)
    write_other(path, arm=[7] * rows, propensity=[0.5] * rows, reward=[1] * rows, arms=arms)
    batches = read(path)
    assert [len(batch) for batch in batches] == [1_000, 500]
    assert (batches[1].rows[0], batches[1].arm_position[0]) == (1_001, 7)


def test_a_newer_format_is_refused(path):
    with pytest.raises(LogError, match=r"log\.parquet is in log format 4.*upgrade"):
        read(write_own(path, version="4"))


def test_a_truncated_file_is_refused(path):
    path.write_bytes(write_own(path).read_bytes()[:-20])
    with pytest.raises(LogError, match=r"log\.parquet is cut short"):
        read(path)


def test_gzipped_parquet(path, tmp_path):
    packed = tmp_path / "log.parquet.gz"
    packed.write_bytes(gzip.compress(write_own(path).read_bytes()))
    assert read(packed)[0].arm.to_pylist() == ["b"]


def test_a_file_replaced_while_it_is_read_stays_whole(path, tmp_path):
    batches = read_log([write_own(path, {}, {}, row_group_size=1)], Query())
    next(batches)
    write_own(tmp_path / "new", *[{"reward": 0.0}] * 5).replace(path)
    assert [batch.reward.tolist() for batch in batches] == [[1]]


@pytest.fixture
def data_dir(tmp_path):
    for name, day, part in [("x", 16, 1), ("x", 15, 10), ("x", 15, 2), ("y", 20, 1)]:
        folder = tmp_path / f"logs/experiment={name}/date=2024-03-{day}"
        row = {"timestamp": parse_time(f"2024-03-{day}T{part:02}:00")}
        write_own(folder / f"part-{part}.parquet", row, experiment=name)
    for other in ("redis/dump.rdb", "logs/.part.parquet", "logs/_staging/a.parquet", "notes.txt"):
        (tmp_path / other).parent.mkdir(exist_ok=True)
        (tmp_path / other).write_text("not a log")
    return tmp_path


def stems(batches):
    return [Path(batch.source).stem for batch in batches]


def test_files_come_once_and_in_time_order(data_dir):
    batches = read(data_dir / "logs/experiment=y", data_dir, f"{data_dir}/**/*.parquet")
    assert stems(batches) == ["part-2", "part-10", "part-1", "part-1"]
    assert [batch.experiment for batch in batches] == ["x", "x", "x", "y"]


def test_since_is_inclusive_and_until_exclusive(data_dir, tmp_path):
    query = Query(since=parse_time("2024-03-15T10:00"), until=parse_time("2024-03-16T01:00"))
    assert stems(read(data_dir, query=query)) == ["part-10"]
    times = [parse_time("2024-03-15T09:59"), query.since, query.until]
    mixed = write_own(tmp_path / "mixed.parquet", *({"timestamp": time} for time in times))
    assert read(mixed, query=query)[0].rows.tolist() == [2]


def test_a_folder_names_the_experiment(tmp_path):
    (tmp_path / "experiment=a%20b").mkdir()
    write_other(tmp_path / "experiment=a%20b/log.parquet", experiment=["c"])
    assert read(tmp_path)[0].experiment == "a b"
    assert read(tmp_path, query=Query(columns={"experiment": "experiment"}))[0].experiment == "c"


def test_progress_rises_to_one(data_dir):
    fractions = []
    list(read_log([data_dir], Query(experiment="x"), fractions.append))
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < fractions[-1] == 1


@pytest.mark.parametrize(
    ("name", "query", "message"),
    [
        ("missing", Query(), "does not exist"),
        ("*.csv", Query(), "no file matches"),
        ("notes.txt", Query(), "no column 'arm'"),
        ("redis/dump.rdb", Query(), "not named like a log"),
        ("redis", Query(), "reward_window_s.*--archive-interval"),
        ("logs", Query(experiment="z"), "'z'. Its experiments are: 'x', 'y'"),
        (
            "logs",
            Query(experiment="x", since=parse_time("2024-03-17")),
            "from 2024-03-15T02:00:00Z to 2024-03-16T01:00:00Z",
        ),
    ],
)
def test_finding_nothing_says_why(data_dir, name, query, message):
    with pytest.raises(LogError, match=message):
        read(data_dir / name, query=query)


@pytest.mark.slow
def test_no_damage_to_the_footer_ends_the_process(tmp_path):
    path, sink = tmp_path / "log.parquet", pa.BufferOutputStream()
    columns = {"arm": ["a"], "propensity": [1.0], "reward": [0], "arms": [["a"]]}
    pq.write_table(pa.table(columns), sink, store_schema=False)
    whole = sink.getvalue().to_pybytes()
    for place in range(len(whole) - 8 - int.from_bytes(whole[-8:-4], "little"), len(whole) - 8):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        with suppress(LogError):
            list(read_log(path, Query(fields=frozenset({"arms"}))))
