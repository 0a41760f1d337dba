"""CSV and JSON Lines as people save them: the clean file's values, or a message with the cause."""

import gzip
import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from propense.domain.errors import LogError
from propense.log.read import lines as reading_lines
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from propense.log.values.times import parse_time

HEADER = "arm,propensity,reward\n"
CLEAN = HEADER + "a,0.25,1\nb,0.5,0\n"
RECORD = '{"arm": "a", "propensity": 0.25, "reward": 1}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, *fields, name="log.csv", **query):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_log([path], Query(fields=frozenset(fields), **query)))

    return read


def decisions(batches):
    return [
        row
        for batch in batches
        for row in zip(batch.arm.to_pylist(), batch.propensity, batch.reward, strict=True)
    ]


def with_column(name, *cells):
    rows = [{"arm": "a", "propensity": "0.5", "reward": "1", name: cell} for cell in cells]
    return pd.DataFrame(rows).to_csv(index=False)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.rstrip(),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",\n", "\n\n", "\n,,\n")),
        "\ufeff" + CLEAN,
        "sep=:\n" + CLEAN.replace(",", ":"),
        "Clicks, March\n\n" + CLEAN,
        " Arm ,PROPENSITY,Reward\na,25%,TRUE\nb,5e-1,false\n",
        "arm;propensity;reward\na;0,25;1\n;;\nb;0,5;0\n",
        HEADER + ' "a" , "0.25" ,1\n"b",0.5,0\n',
    ],
)
def test_a_file_saved_another_way_reads_like_the_clean_one(read, content):
    assert decisions(read(content)) == [("a", 0.25, 1), ("b", 0.5, 0)]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        *(("propensity", value) for value in ("-0.69", "0", "1.2", "NaN", "", "120%")),
        *(("reward", value) for value in ("inf", "1e999", "", "N/A", "1,2,3", "$5")),
        *(("arm", value) for value in ("", " ", "#N/A", "1.23457E+15")),
    ],
)
def test_a_bad_value_is_refused_by_file_line_and_column(read, column, value):
    with pytest.raises(LogError, match=rf"log\.csv, line 3, column '{column}'") as refusal:
        read(with_column(column, "1", value))
    assert (value.strip() or "no value") in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Total,0.75,1\n", "line 4.*totals row"),
        (CLEAN + "a,0.5\n", "line 4: expected 3 cells.*found 2"),
        (CLEAN + "a,0,5,1\n", "line 4: expected 3 cells.*found 4"),
        (CLEAN + 'a,0.5,"1\n', "line 4: a quoted cell"),
        (CLEAN + '"a,0.5,1\nb,0.5,1\n', "line 4: a quoted cell"),
        ("arm,propensity,reward,note\n,,,only a note\n", "line 2, column 'arm'"),
        ("item,propensity,reward\n", "--column arm=NAME.*'item', 'propensity', 'reward'"),
        ("arm,arm,propensity,reward\n", "more than one column"),
        (HEADER, "only a header"),
        ("", "empty"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN.encode("utf-16-le"), "save it as UTF-8"),
        ((CLEAN + "café,1,1\n").encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(LogError, match=message):
        read(content)


def test_an_arm_may_be_named_total(read):
    assert len(decisions(read(HEADER + "total,0.5,1\nb,0.5,0\ntotal,0.5,1\n"))) == 3


@pytest.mark.parametrize("block", [1, 7, 20, 1000])
def test_line_numbers_hold_across_blocks_and_cells_of_several_lines(read, monkeypatch, block):
    monkeypatch.setattr(reading_lines, "BLOCK_CHARACTERS", block)
    batches = read('Title\narm,propensity,reward,note\na,1,1,\n\nb,1,0,"x\nc,1,1,y"\nd,1,1,\n')
    assert np.concatenate([batch.rows for batch in batches]).tolist() == [3, 5, 7]
    assert [arm for arm, _, _ in decisions(batches)] == ["a", "b", "d"]


def test_a_long_file_comes_in_bounded_batches(read):
    assert [len(batch) for batch in read(HEADER + "a,1,1\n" * 70_000)] == [65_536, 4_464]


def test_an_overlong_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(reading_lines, "MAX_LINE_CHARACTERS", 100)
    monkeypatch.setattr(reading_lines, "BLOCK_CHARACTERS", 30)
    with pytest.raises(LogError, match="line 4 is longer than 100"):
        read(CLEAN + "x" * 101)


def test_gzip_is_read_unless_it_is_cut_short(read):
    packed = gzip.compress(CLEAN.encode())
    assert decisions(read(packed, name="log.csv.gz")) == decisions(read(CLEAN))
    with pytest.raises(LogError, match=r"log\.csv\.gz is cut short"):
        read(packed[:-6], name="log.csv.gz")


def test_numeric_ids_lose_their_decimals_but_not_their_zeros(read):
    (batch,) = read(with_column("arm", "3", "3.0", "4.0", "007", "1.5", "NA"))
    assert batch.arm.to_pylist() == ["3", "3.0", "4", "007", "1.5", "NA"]
    assert len(batch.arm.dictionary) == 6


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234", "2.5"], [1234, 2.5]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1.234", "true"], [1.234, 1]),
        (["1,234,567", "1 234", "1'234.5"], [1234567, 1234, 1234.5]),
        (["7%", "−2", "(2.5)"], [0.07, -2, -2.5]),
    ],
)
def test_spellings_of_numbers(read, cells, values):
    assert read(with_column("reward", *cells))[0].reward.tolist() == values


@pytest.mark.parametrize("row", ["a;0.5;1,234", "a;0,5;1.234"])
def test_a_separator_that_could_be_either_is_refused(read, row):
    with pytest.raises(LogError, match=r"line 2, column 'reward'.*decimals or thousands"):
        read(f"arm;propensity;reward\n{row}\n")


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15T14:30:00Z",
        "2024-03-15 15:30:00.000000000+01:00",
        "2024-03-15 14:30:00 UTC",
        "2024/3/15 14:30",
        "15.03.2024 14:30",
        "15/03/2024 14:30:00",
        "3/15/24 2:30 PM",
        "March 15, 2024 2:30 pm",
        "Fri, 15 Mar 2024 09:30:00 -0500",
        "20240315T143000Z",
        "1710513000",
        "1710513000.0",
        " 1710513000000",
        "1710513000000000000",
    ],
)
def test_spellings_of_a_time(read, cell):
    (batch,) = read(with_column("timestamp", cell), "timestamp")
    assert batch.timestamp.tolist() == [1_710_513_000_000_000]


@pytest.mark.parametrize(("other", "day"), [("13/02/2024", "02-01"), ("02/13/2024", "01-02")])
def test_other_dates_settle_whether_the_day_comes_first(read, other, day):
    (batch,) = read(with_column("timestamp", "01/02/2024", other), "timestamp")
    assert batch.timestamp[0] == parse_time(f"2024-{day}").timestamp() * 1e6


@pytest.mark.parametrize("cell", ["01/02/2024", "24/03/15", "-1", "2024-02-30", "soon"])
def test_an_unclear_time_is_refused_only_when_times_are_needed(read, cell):
    assert read(with_column("timestamp", cell))[0].timestamp is None
    with pytest.raises(LogError, match="line 2, column 'timestamp'"):
        read(with_column("timestamp", cell), "timestamp")


def test_a_step_counter_gives_an_order_but_no_dates(read):
    content = with_column("timestamp", "0", "10000101", "2.5")
    assert read(content, "timestamp")[0].timestamp.tolist() == [0, 10_000_101 * 10**6, 2_500_000]
    with pytest.raises(LogError, match=r"line 2, column 'timestamp'.*and 2100$"):
        read(content, since=parse_time("1970-01-01"))


@pytest.mark.parametrize("cells", [("0", "1710513000"), ("1710513000", "0"), ("20240315", "1")])
def test_steps_and_times_do_not_mix_but_the_column_can_be_ignored(read, cells):
    content = with_column("timestamp", *cells)
    with pytest.raises(LogError, match=r"line 3.*--column timestamp= to ignore it$"):
        read(content, "timestamp")
    assert read(content, "timestamp", columns={"timestamp": ""})[0].timestamp is None


def test_only_our_own_floor_is_read(read):
    assert read(with_column("floor", "3"), "floor")[0].floor is None
    ours = "arm,propensity,reward,floor,policy_parameters\na,1,1,0.05,{}\n"
    assert read(ours, "floor")[0].floor.tolist() == [0.05]
    with pytest.raises(LogError, match="line 2, column 'floor'"):
        read(ours.replace("0.05", "3"), "floor")


def test_parse_time():
    assert parse_time("2024-03-15") == datetime(2024, 3, 15, tzinfo=UTC)
    assert parse_time("2024-03-15T10:30+01:00") == datetime(2024, 3, 15, 9, 30, tzinfo=UTC)
    with pytest.raises(LogError, match="'01/02/2024' is not a time"):
        parse_time("01/02/2024")


@pytest.mark.parametrize("spell", [json.dumps, repr, np.array, lambda x: list(np.array(x))])
def test_lists_as_json_python_and_numpy_write_them(read, spell):
    arms = ["it's", "b, c", "a"]
    row = {"arm": "a", "propensity": 0.5, "reward": 1}
    row |= {"arms": spell(arms), "probabilities": spell([0.5, 0.0, 0.5])}
    (batch,) = read(pd.DataFrame([row]).to_csv(), "arms", "probabilities")
    assert batch.arms.to_pylist() == [arms]
    assert batch.arm_position.tolist() == [2]
    assert batch.probabilities.to_pylist() == [[0.5, 0, 0.5]]


@pytest.mark.parametrize("cell", ["a b", "[]", "['a' ... 'z']", '["a", ["b"]]', "[" * 5000 + "]"])
def test_a_cell_that_is_no_flat_list_is_refused(read, cell):
    with pytest.raises(LogError, match="line 3, column 'arms'"):
        read(with_column("arms", '["a"]', cell), "arms")


def test_json_lines_may_mix_types(read):
    lines = '\n{"arm": 3.0, "propensity": "0.5", "reward": true}\n'
    (batch,) = read(RECORD + lines + RECORD.replace('"a"', '"3.0"'), name="log.jsonl")
    assert decisions([batch]) == [("a", 0.25, 1), ("3", 0.5, 1), ("3.0", 0.25, 1)]
    assert batch.rows.tolist() == [1, 3, 4]


def test_long_integer_ids_in_json_keep_every_digit(read):
    ids = [2**53 + 1, 2**70]
    content = "".join(RECORD.replace('"a"', str(number)) for number in ids)
    assert read(content, name="log.ndjson")[0].arm.to_pylist() == [str(number) for number in ids]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (RECORD[:20], "broken JSON"),
        ("[1, 2]", "one whole object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"arm": "a", "reward": 1}', "column 'propensity': found no value"),
        (RECORD.replace("0.25", "NaN"), "column 'propensity'"),
        (RECORD.replace("1}", "[1]}"), "column 'reward'"),
        (RECORD.replace("1}", "9" * 400 + "}"), "column 'reward'"),
        (RECORD.replace('"a"', '{"id": 1}'), "column 'arm'"),
        (RECORD.replace('"a"', r'"\ud800"'), "valid Unicode"),
    ],
    ids=range(9),
)
def test_a_bad_json_line_is_refused(read, line, message):
    with pytest.raises(LogError, match=rf"log\.jsonl, line 3.*{message}"):
        read(RECORD * 2 + line, name="log.jsonl")


def test_mapped_columns_and_probability_columns(read):
    content = "item,arm,p,click,target\n7,x,0.5,1,0\n8,y,0.25,0,1\n"
    columns = {"arm": "item", "propensity": "p", "reward": "click"}
    (batch,) = read(content, columns=columns, probability_columns=("target", "p"))
    assert decisions([batch]) == [("7", 0.5, 1), ("8", 0.25, 0)]
    assert batch.probability_columns["target"].tolist() == [0, 1]
    with pytest.raises(LogError, match=r"line 2, column 'item'.*from 0 to 1"):
        read(content, columns=columns, probability_columns=("item",))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"columns": {"action": "arm"}}, "no field 'action'.*arm, propensity, reward"),
        ({"columns": {"timestamp": "time"}}, "no column 'time'"),
        ({"columns": {"arm": ""}}, "a field that is needed"),
        ({"columns": {"experiment": ""}, "experiment": "x"}, "needed by --experiment"),
        ({"probability_columns": ("new",)}, "column:new"),
        ({"since": parse_time("2024-01-01")}, "no column 'timestamp', which --since"),
        ({"experiment": "x"}, "no column 'experiment', which --experiment"),
    ],
)
def test_a_query_that_the_log_cannot_answer(read, query, message):
    with pytest.raises(LogError, match=message):
        read(CLEAN, **query)


def test_an_experiment_column_splits_batches(read):
    content = with_column("experiment", "x", "y", "x")
    assert [(b.experiment, b.rows.tolist()) for b in read(content)] == [("x", [2, 4]), ("y", [3])]
    assert [batch.rows.tolist() for batch in read(content, experiment="y")] == [[3]]
