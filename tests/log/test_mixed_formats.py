"""A log folder that several releases have written to."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from propense import evaluate
from propense.errors import LogError
from propense.log import format
from propense.log.read.query import Query
from propense.log.read.reading import read_log
from propense.log.storage.locations import locate
from propense.log.write.writer import LogWriter

START = datetime(2030, 1, 1, tzinfo=UTC)
ROW = {
    "policy": "uniform",
    "policy_parameters": "{}",
    "version": 1,
    "arms": ["a", "b"],
    "probabilities": [0.5, 0.5],
    "arm": "a",
    "propensity": 0.5,
    "reward": 1.0,
    "floor": 0.0,
    "reward_low": 0.0,
    "reward_high": 1.0,
}
OTHER_COLUMNS = {
    "one more": lambda table: table.append_column("new", pa.repeat("x", len(table))),
    "one fewer": lambda table: table.drop_columns("key"),
    "no challenger": lambda table: table.drop_columns(format.SPECIAL_COLUMNS),
    "another type": lambda table: table.set_column(
        table.column_names.index("version"), "version", table["version"].cast(pa.string())
    ),
}


def decisions(*seconds, **changes):
    times = [START + timedelta(seconds=second) for second in seconds]
    rows = [
        ROW | changes | {"decision_id": str(second), "timestamp": at, "closed_at": at}
        for second, at in zip(seconds, times, strict=True)
    ]
    return pa.Table.from_pylist(rows, format.SCHEMA)


def write(logs, table):
    writer = LogWriter(locate(logs), "e", "1")
    writer.discard_staged()
    for file in writer.stage(table, table["closed_at"][-1].value):
        file.publish()
    return sorted(logs.rglob("*.parquet"))


def logged_ids(logs):
    batches = read_log(logs, Query(fields=frozenset({"decision_id", "probabilities"})))
    return [int(text) for batch in batches for text in batch.decision_id.to_pylist()]


@pytest.mark.parametrize("upgrade", [True, False])
@pytest.mark.parametrize("change", OTHER_COLUMNS)
def test_a_file_with_other_columns_is_left_alone(tmp_path, change, upgrade):
    before, after = (OTHER_COLUMNS[change], lambda table: table)[:: -1 if upgrade else 1]
    [first] = write(tmp_path, before(decisions(1, 2)))
    content = first.read_bytes()
    assert len(write(tmp_path, after(decisions(1, 2)))) == 1
    write(tmp_path, after(decisions(2, 3)))
    assert len(write(tmp_path, after(decisions(3, 4)))) == 2
    assert first.read_bytes() == content
    assert logged_ids(tmp_path) == [1, 2, 3, 4]
    assert evaluate(tmp_path, "uniform").rows == 4


@pytest.mark.parametrize("versions", [(1, 2), (2, 1)])
def test_a_file_of_another_format_number_is_left_alone(tmp_path, monkeypatch, versions):
    for version, seconds in zip(versions, [(1, 2), (2, 3)], strict=True):
        monkeypatch.setattr(format, "FORMAT_VERSION", version)
        files = write(tmp_path, decisions(*seconds))
    found = [pq.read_metadata(file) for file in files]
    assert [one.num_rows for one in found] == [2, 1]
    assert tuple(int(one.metadata[format.FORMAT_KEY]) for one in found) == versions


def test_dictionaries_do_not_make_another_format(tmp_path):
    text = pa.dictionary(pa.int32(), pa.string())
    encoded = {"policy": text, "challenger": text, "arms": pa.list_(text)}
    schema = pa.schema([(f.name, encoded.get(f.name, f.type)) for f in format.SCHEMA])
    write(tmp_path, decisions(1))
    write(tmp_path, pa.Table.from_pylist(decisions(2).to_pylist(), schema))
    assert len(write(tmp_path, decisions(3))) == 1
    assert logged_ids(tmp_path) == [1, 2, 3]


def test_a_trial_is_read_beside_files_that_lack_its_columns(tmp_path):
    write(tmp_path, OTHER_COLUMNS["no challenger"](decisions(1, 2)))
    trial = {"challenger": '{"type": "thompson"}', "challenger_share": 0.5}
    write(tmp_path, decisions(3, champion_propensity=0.5, challenger_propensity=0.5, **trial))
    assert evaluate(tmp_path, "challenger").rows == 1


def test_an_export_without_its_empty_columns_still_joins_repeats_to_their_draws(tmp_path):
    (export := tmp_path / "export.csv").write_text(
        "decision_id,arm,propensity,reward,unit,source,draw_id,stay_reward\n"
        "d1,a,0.5,0,u1,drawn,,0\n"
        "d2,b,0.5,0,u2,drawn,,0\n"
        "d3,a,1,1,u1,repeat,d1,1\n"
        "d4,b,1,1,u3,holdout,,\n"
    )
    result = evaluate(export, "uniform")
    assert (result.rows, result.logged_value) == (2, 0.5)

    export.write_text(export.read_text().replace("source", "origin"))
    with pytest.raises(LogError, match="no column 'source'"):
        evaluate(export, "uniform")
