"""Contexts and arm features: the same dicts from every kind of source."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from propense.domain.errors import LogError
from propense.log.importers.table import prepare
from propense.log.read.query import Query
from propense.log.read.reading import read_log

FIELDS = frozenset({"context", "arm_features", "arms", "probabilities", "timestamp"})


def frame(**columns):
    return pd.DataFrame(columns).assign(arm="a", propensity=0.5, reward=1.0)


def read(source, *context_columns, **query):
    (batch,) = read_log(source, Query(fields=FIELDS, context_columns=context_columns, **query))
    return batch


def per_row(documents):
    return [documents.values[code] for code in documents.index]


@pytest.fixture
def csv(tmp_path):
    def csv(**columns):
        frame(**columns).to_csv(tmp_path / "log.csv", index=False)
        return tmp_path / "log.csv"

    return csv


@pytest.fixture(params=["csv", "parquet", "jsonl", "frame"])
def saved(request, tmp_path, csv):
    def saved(**columns):
        path = tmp_path / f"log.{request.param}"
        if request.param == "csv":
            return csv(**columns)
        if request.param == "frame":
            return frame(**columns)
        if request.param == "parquet":
            frame(**columns).to_parquet(path)
        else:
            frame(**columns).to_json(path, orient="records", lines=True)
        return path

    return saved


@pytest.mark.parametrize("spell", [dict, json.dumps])
def test_nested_objects_are_flattened_and_shared(saved, spell):
    one = {"user": {"age": 30, "plan": None}, "size": [4, 3], "new": True}
    batch = read(
        saved(
            context=[spell(one), None, spell({"user": {"plan": "pro"}})],
            arm_features=[spell({"a": {"x": {"y": 1.5}}}), None, spell({"b": {"z": "v"}})],
        )
    )
    flat = {"user.age": 30, "size": [4, 3], "new": True}
    assert per_row(batch.context) == [flat, {}, {"user.plan": "pro"}]
    assert per_row(batch.arm_features) == [{"a": {"x.y": 1.5}}, {}, {"b": {"z": "v"}}]
    assert batch.take([2, 2]).context.values == [{"user.plan": "pro"}]


def test_context_columns(saved):
    source = saved(
        user_age=[30, None, 30],
        user_code=["007", "", "007"],
        user_id=[2**60 + 1, 2, 2**60 + 1],
        floor=[True, False, True],
        other=[1, 2, 3],
    )
    context = read(source, "USER_*", "floor").context
    first = {"user_age": 30, "user_code": "007", "user_id": 2**60 + 1, "floor": True}
    assert per_row(context) == [first, {"user_id": 2, "floor": False}, first]
    assert len(context.values) == 2
    assert per_row(context)[0]["floor"] is True


@pytest.mark.parametrize("cells", [["mobile", "web"], [1.5, 2]])
def test_a_plain_context_is_one_field(saved, cells):
    assert per_row(read(saved(context=cells)).context) == [{"context": cell} for cell in cells]


def test_the_outcome_cannot_be_context(csv):
    source = csv(click=[1], target=[0.5], timestamp=[1], hour=[9])
    query = {"columns": {"reward": "click"}, "probability_columns": ("target",)}
    assert read(source, "*", **query).context.values == [{"hour": 9}]
    for name in ("Click", "arm", "target"):
        with pytest.raises(LogError, match="leak the outcome"):
            read(source, name, **query)
    with pytest.raises(LogError, match=r"no column 'cl\*' that --context can take"):
        read(source, "cl*", **query)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "2,5", "50%", "NA", " 3 "], [1.234, 2.5, 0.5, None, 3]),
        (["1,234", "2.5", "NA", "big", "N/A", "1e999"], ["1,234", 2.5, "NA", "big", None, "1e999"]),
        (["007", "12", "TRUE"], ["007", 12, True]),
    ],
)
def test_the_types_of_csv_cells(csv, cells, values):
    assert [row.get("x") for row in per_row(read(csv(x=cells), "x").context)] == values


@pytest.mark.parametrize(("cell", "message"), [("1,234", "thousands"), ("inf", "finite")])
def test_an_unclear_number_is_refused(csv, cell, message):
    with pytest.raises(LogError, match=f"line 4, column 'x'.*{message}.*out of --context"):
        read(csv(x=["1", "1", cell]), "x")


@pytest.mark.parametrize(
    ("field", "cell", "message"),
    [
        ("context", '{"a": 1', "valid JSON"),
        ("context", '{"a": 1e999}', "finite"),
        ("context", '{"a": ' + "9" * 400 + "}", "finite"),
        ("context", r'{"a": "\ud800"}', "valid JSON"),
        ("context", '{"a.b": 1, "a": {"b": 2}}', "both be named 'a.b'"),
        *(("context", '{"a":' * n + "1" + "}" * n, "32 levels") for n in (33, 5_000)),
        ("context", json.dumps(dict.fromkeys(range(10_001), 1)), "10,000 fields"),
        ("arm_features", '{"a": 5}', "arm id to features"),
        ("arm_features", "red", "arm id to features"),
    ],
    ids=range(10),
)
def test_a_bad_object_is_refused(saved, field, cell, message):
    place = f"(line 4|(row|line) 3), column '{field}'"
    with pytest.raises(LogError, match=f"{place}.*{message}.*--column {field}= to ignore"):
        read(saved(**{field: ["{}", "{}", cell]}))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[("x", 0.1)]], pa.map_(pa.string(), pa.float64())),
        pa.array([{"x": 0.1}], pa.struct({"x": pa.float32()})),
        pa.array(['{"x": 0.1}'], pa.json_()),
        pa.DictionaryArray.from_arrays([1], ["{unused", '{"x": 0.1}']),
    ],
)
def test_other_arrow_types(tmp_path, column):
    table = pa.table({"arm": ["a"], "propensity": [1], "reward": [1], "context": column})
    pq.write_table(table, tmp_path / "log.parquet")
    for source in (table, table.to_batches()[0], str(tmp_path / "log.parquet")):
        assert read(source).context.values == [{"x": 0.1}]


def test_a_data_frame_with_categories_arrays_and_mixed_columns():
    data = frame(
        arms=[np.array(["a", "b"]), np.array(["3", "a"])],
        probabilities=[np.array([0.5, 0.5])] * 2,
        device=pd.Categorical([None, "web"]),
        mixed=[1, "x"],
    ).assign(arm=["a", 3])
    table = prepare(data)
    assert prepare(table) is table
    batch = read(table, "device", "mixed")
    assert (batch.arm.to_pylist(), batch.arm_position.tolist()) == (["a", "3"], [0, 0])
    assert per_row(batch.context) == [{"mixed": 1}, {"device": "web", "mixed": "x"}]
    assert read(data.assign(arm=pd.Categorical(["a", "a"]))).arm.to_pylist() == ["a", "a"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (frame(x=[1, 2]).assign(reward=[1, None]), "the table, row 2, column 'reward'"),
        (frame(x=[1, 2]).assign(reward=[1, "no"]), "the table, row 2, column 'reward'"),
        (frame(w=[1, 2], x=[1, np.inf]), "the table, row 2, column 'x'"),
        (frame(x=[]), "the table has no rows"),
        (5, "cannot be read as a log"),
        ([{"arm": "a"}], "cannot be read as a log"),
    ],
)
def test_a_bad_table_is_refused(source, message):
    with pytest.raises(LogError, match=message):
        read(source, "*")


def test_context_columns_join_the_logged_context(saved):
    source = saved(context=['{"os": "ios"}', '{"os": "web", "tier": 2}', "{}"], tier=[1, 2, 3])
    assert per_row(read(source, "tier").context) == [
        {"os": "ios", "tier": 1},
        {"os": "web", "tier": 2},
        {"tier": 3},
    ]
    alone = read(source, "tier", columns={"context": ""})
    assert per_row(alone.context) == [{"tier": 1}, {"tier": 2}, {"tier": 3}]


def test_a_context_column_may_not_contradict_the_logged_context(saved):
    with pytest.raises(LogError, match="field 'tier' differs from the column"):
        read(saved(context=['{"tier": "gold"}'], tier=["free"]), "tier")
