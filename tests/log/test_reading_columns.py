"""Contexts and arm features that are read as columns come out as they do when read as objects."""

import json
import pickle
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from propense.domain.errors import LogError
from propense.evaluation.pipeline.block import ArmCodes, Ranges, to_blocks
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from propense.log.values import context, field_columns
from propense.log.values.arm_entries import ArmEntries
from propense_policies.arrays import NO_ARM
from propense_policies.features.rows import Rows
from propense_policies.features.terms import RowTerms

ROWS = 600
UNSAMPLED_ROW = 301
FIELDS = frozenset({"context", "arm_features", "arms"})


@contextmanager
def as_objects():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(field_columns, "_LEAST_ROWS", 10**9)
        patch.setattr(context, "_LEAST_OBJECTS_TO_SPLIT", 10**9)
        yield


def saved(folder, **columns):
    table = pa.table(
        {"arm": ["a"] * ROWS, "propensity": [0.5] * ROWS, "reward": [1] * ROWS} | columns
    )
    pq.write_table(table, folder / "log.parquet")
    return folder / "log.parquet"


def read(path, *context_columns):
    (batch,) = read_log(path, Query(fields=FIELDS, context_columns=context_columns))
    return batch


def terms(rows):
    sparse = RowTerms.of(rows)
    keys = [repr(sparse.keys[place]) for place in sparse.key_of]
    return sorted(zip(sparse.rows.tolist(), keys, sparse.values.tolist(), strict=True))


def outcome(path, *context_columns):
    """All that a policy can see of the log, or the refusal."""
    try:
        batch = read(path, *context_columns)
    except LogError as error:
        return str(error)
    (block,) = to_blocks(batch, ArmCodes(["a"]), 1, Ranges((0, 1), (0, 1)))
    visits = block.visits
    candidates = np.broadcast_to(visits.candidates, (ROWS, visits.candidates.shape[1]))
    offered = [[visits.items[place] for place in row if place != NO_ARM] for row in candidates]
    documents = [one and one.per_row() for one in (batch.context, batch.arm_features)]
    return repr([offered, documents]), terms(visits.contexts)


def assert_same_as_objects(path, *context_columns):
    found = outcome(path, *context_columns)
    with as_objects():
        assert found == outcome(path, *context_columns)


def contexts():
    return [
        json.dumps({"n": row / 8, "t": f"é{row % 5}", "b": row % 3 == 0}) for row in range(ROWS)
    ]


READ_AS_COLUMNS = [
    "{}",
    '{"n": null, "t": null}',
    '{"b": false, "t": "", "n": 3}',
    '{"t": "2024-03-15T10:30:00"}',
    '{"t": "\\u00e9\\n\\ud83d\\ude00\\u0000"}',
    '{\n  "n": 1,\r\n  "t": "}{"\n}',
    '{"n": 9007199254740993}',
    '{"n": -1.5e300}',
    '{"n": 1e-400}',
]
READ_AS_OBJECTS = [
    '{"n": 123456789012345678901234567890}',
    *(None, "", " ", "null", "7", "word", "[1, 2]", "{'n': 1}", ' {"n": 1} ', '\ufeff{"n": 1}'),
    *('{"n": "1.5"}', '{"n": true}', '{"t": 5}', '{"t": true}', '{"b": 1}', '{"b": "true"}'),
    *('{"n": {"m": 1}}', '{"n": {}}', '{"n": [1, 2]}', '{"t": ["x"]}', '{"t": []}'),
    *(
        '{"n": 1, "n": 2}',
        '{"n": null, "n": 2}',
        '{"n": 2, "n": null}',
        '{"t": "x", "\\u0074": "y"}',
    ),
    *('{"n": NaN}', '{"n": Infinity}', '{"n": Inf}', '{"n": 1e999}', '{"n": 1%s}' % ("0" * 400)),
    *('{"n": 01}', '{"n": 1.}', '{"n": 1,}', '{"n": 1', '{"n": {}', '{"t": "}', '{"t": "\n"}'),
    *('{"n": 1}{"n": 2}', '{"n": 1}\n{"n": 2}', '{"n": 1}\0}', '{"n": 1}}'),
    *('{"t": "\\ud800"}', '{"t": "\\udc00"}', '{"n": %s}' % ("[" * 5000 + "]" * 5000)),
]


@pytest.mark.parametrize("row", [0, UNSAMPLED_ROW, ROWS - 1])
@pytest.mark.parametrize(
    "cell", READ_AS_COLUMNS + READ_AS_OBJECTS, ids=lambda cell: ascii(cell)[:40]
)
def test_an_odd_context_among_many(tmp_path, cell, row):
    cells = contexts()
    cells[row] = cell
    assert_same_as_objects(path := saved(tmp_path, context=cells))
    if cell in READ_AS_COLUMNS:
        assert isinstance(read(path).context.values, Rows)


def test_a_field_that_only_one_row_has(tmp_path):
    cells = contexts()
    cells[UNSAMPLED_ROW] = '{"rare": 1}'
    assert read(saved(tmp_path, context=cells)).context.per_row()[UNSAMPLED_ROW] == {"rare": 1}


def test_an_object_cannot_go_on_in_the_next_cell(tmp_path):
    cells = contexts()
    cells[UNSAMPLED_ROW : UNSAMPLED_ROW + 2] = '{"n": 1}{"n":', "2}"
    with pytest.raises(LogError, match=r"log\.parquet, row 302, column 'context'"):
        read(saved(tmp_path, context=cells))


def test_dates_stay_text(tmp_path):
    days = [str(np.datetime64("2024-01-01") + row) for row in range(ROWS)]
    rows = read(saved(tmp_path, context=[json.dumps({"day": day}) for day in days])).context.values
    assert rows.columns["day"].values == days


def test_rows_with_few_of_many_fields_stay_objects(tmp_path):
    cells = [json.dumps({f"word{row % 50}": row}) for row in range(ROWS)]
    assert isinstance(read(saved(tmp_path, context=cells)).context.values, list)


@pytest.mark.parametrize(
    "odd",
    [
        ["x", "", None],
        [True, None, False],
        [1.5, float("nan"), None],
        [1.5, float("inf"), 2.0],
        [2**62, 1, None],
        [[1.0, 2.0], None, [3.0, 4.0]],
        [{"m": 1}, None, {"m": 2}],
        [None, None, None],
    ],
    ids=str,
)
def test_context_columns(tmp_path, odd):
    assert_same_as_objects(saved(tmp_path, n=np.arange(ROWS), odd=odd * (ROWS // 3)), "n", "odd")


@pytest.mark.parametrize("odd", ["x", "7", "", "TRUE", "inf", "9" * 299])
def test_context_columns_of_a_csv_file(tmp_path, odd):
    lines = [f"a,0.5,1,{row},{odd if row % 2 else 3}" for row in range(ROWS)]
    (path := tmp_path / "log.csv").write_text("\n".join(["arm,propensity,reward,n,odd", *lines]))
    assert_same_as_objects(path, "n", "odd")


def test_columns_can_be_taken_from_and_pickled(tmp_path):
    batch = read(saved(tmp_path, n=np.arange(ROWS), t=list(map(str, range(ROWS)))), "n", "t")
    some = batch.take([7, 3]).context.values
    assert isinstance(some, Rows)
    assert pickle.loads(pickle.dumps(some)) == [{"n": 3, "t": "3"}, {"n": 7, "t": "7"}]
    assert terms(some) == terms(list(some))


def offers(separators=(",", ":")):
    arms = [["a", "b", f"c{row}"][: 2 + row % 2] for row in range(ROWS)]
    features = [{arm: {"price": row % 400} for arm in some} for row, some in enumerate(arms)]
    return arms, [json.dumps(one, separators=separators) for one in features]


SPLIT = [
    "{}",
    '{"b":{"price":1},"a":{"price":2}}',
    '{"b":{"price":1}}',
    '{"a":{},"b":{"price":null}}',
    '{"z":{"price":1},"a":{"price":2}}',
    '{"a":{"price":1},"a":{"price":2}}',
    '{"a":{"price":1},"a":{}}',
    '{"\\u0061":{"price":1},\n"b":{"price":2}}',
    '{"a":{"tags":["x"],"size":{"m":1}},"b":{"price":NaN}}',
]
NOT_SPLIT = [
    *(None, "", "{ }", "[]", "{'a': {'price': 1}}", '{"a":null,"b":{"price":1}}'),
    *('{"a":{"size":{"m":1},"price":2}}', '{"a":{"t":"},\\"b\\":{"}}', '{"a":{"t":"},"}}'),
    *('{"a\\":":{"price":1}}', '{"a" :{"price":1}}', '{"a":{"price":1} ,"b":{"price":2}}'),
    *('{"a":5,"b":{}}', '{"a":{"price":1e999}}', '{"a":{"price":1},}}', '{"a":{}}}', "{}}"),
    *('{a":{}}', '{"a\n":{}}', '{"\\ud800":{}}', '{"a":{},"b":{}}{"c":{}}', '{"a":[{},{}],"b":{}}'),
]


@pytest.mark.parametrize("cell", SPLIT + NOT_SPLIT, ids=ascii)
def test_odd_arm_features_among_many(tmp_path, cell):
    arms, cells = offers()
    cells[UNSAMPLED_ROW] = cell
    assert_same_as_objects(path := saved(tmp_path, arms=arms, arm_features=cells))
    if cell in SPLIT:
        assert isinstance(read(path).arm_features.values, ArmEntries)


@pytest.mark.parametrize("lists_arms", [True, False])
@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_usual_arm_features_are_split(tmp_path, separators, lists_arms):
    arms, cells = offers(separators)
    path = saved(tmp_path, arm_features=cells, **({"arms": arms} if lists_arms else {}))
    assert isinstance(read(path).arm_features.values.features, Rows)
    assert_same_as_objects(path)
