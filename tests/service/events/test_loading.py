"""`propense events load`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.processes import run
from propense.domain.errors import LogError
from propense.log.read.events import EventTable
from tests.support.events import someone

CLEAN = """unit,name,time,value,item
17,purchase,2026-03-15T10:00:00Z,39.9,a
17,purchase,2026-03-15T10:00:00Z,39.9,a
18,view,2026-03-16T00:00:00Z,,
"""
SAVED = """Orders of March

Item;Value;Time;Name;Unit
a;39,9;15.03.2026 10:00;purchase;17

a;39,9;15.03.2026 10:00;purchase;17
;;16.03.2026;view;18
"""
ROWS = [
    *[{"unit": 17, "name": "purchase", "time": 1773568800, "value": 39.9, "item": "a"}] * 2,
    {"unit": 18, "name": "view", "time": 1773619200},
]


def events_in(path, text=None, **names):
    if text:
        path.write_text(text)
    (table := EventTable([path], names)).check(lambda done: None)
    return list(table.events(lambda done: None))


def test_every_form_of_a_table_gives_the_same_events_each_with_an_id_of_its_own(tmp_path):
    clean = events_in(tmp_path / "clean.csv", CLEAN)
    assert [event["value"] for event in clean] == [39.9, 39.9, 1]
    assert len({event["id"] for event in clean}) == 3
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
    assert events_in(tmp_path / "saved.csv", SAVED) == clean
    assert events_in(tmp_path / "rows.jsonl", "\n".join(map(json.dumps, ROWS))) == clean
    assert events_in(tmp_path / "rows.parquet") == clean


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("unit,", "user,", "--column unit=NAME"),
        (",time,", ",when,", "would count as happening now"),
        ("18,", ",", "line 4, column 'unit'"),
        ("2026-03-16", "2099-03-16", "a time in the past"),
        ("view", "purchase", "as other events of this name have one"),
        ("Z,,", "Z,many,", "line 4, column 'value'"),
    ],
)
def test_a_bad_table_is_refused_with_the_cause(tmp_path, old, new, cause):
    with pytest.raises(LogError, match=cause):
        events_in(tmp_path / "bad.csv", CLEAN.replace(old, new))


def test_a_load_may_be_run_twice(service, tmp_path):
    (file := tmp_path / "past.csv").write_text(
        CLEAN.replace("17,", f"{(unit := someone())},")
        .replace("18,", f"{unit},")
        .replace("unit,", "user,")
    )
    command = "events", "load", file, "--column", "unit=user", "--url", service.url, "--json"
    for recorded in (3, 0):
        done = run("propense", *command)
        assert json.loads(done.stdout) == {
            "recorded": recorded,
            "duplicate": 3 - recorded,
            "refused": 0,
        }
    assert len(service.http.get(f"/units/{unit}").json()["events"]) == 3
