"""`--by`, with several fields and with numbers."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from propense import evaluate
from propense.evaluation.pipeline import breakdown
from propense.evaluation.pipeline.bins import Bins
from tests.support.logs import invoke

ROWS, RANDOM = 500, np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "arm": RANDOM.choice(["a", "b"], ROWS),
        "propensity": 0.5,
        "age": RANDOM.permutation(np.linspace(20, 70, ROWS)),
        "context": RANDOM.choice(['{"device": "ios"}', '{"device": "web"}'], ROWS),
    }
)
LOG["reward"] = 1 * ((LOG.arm == "b") == (LOG.age >= 40))
AGES = ["under 30", "30 to under 40", "40 to under 50", "50 to under 60", "60 or more"]


def test_each_field_is_broken_down_in_the_text_the_json_and_the_page(tmp_path):
    LOG.to_parquet(path := tmp_path / "log.parquet")
    page, given = tmp_path / "page.html", [path, "--policy=always:b"]
    result = json.loads(invoke(*given, "--by=age,device", "--json", f"--html={page}").stdout)
    segments = result["policies"][0]["segments"]
    assert result["by"] == "age,device"
    assert [one["field"] for one in segments] == ["age"] * 5 + ["device"] * 2
    ages = segments[:5]
    assert [one["value"] for one in ages] == AGES
    assert [one["rows"] for one in ages] == np.histogram(LOG.age, range(20, 80, 10))[0].tolist()
    assert [one["verdict"] for one in ages] == ["worse"] * 2 + ["better"] * 3
    assert all(text in page.read_text() for text in ("Breakdown by age, device", "ios", *AGES))
    text = invoke(*given, "--by=age", "--by=device").stdout
    assert all(label in text for label in ("age=under 30", "device=ios"))


def test_the_intervals_allow_for_the_segments_of_all_the_fields():
    def ios(by):
        [result] = evaluate(LOG, "always:b", by=by, context=["age"]).policies
        return next(one.lift for one in result.segments if one.value == "ios")

    alone, among = ios("device"), ios(["device", "age"])
    assert among.low < alone.low < alone.value == among.value < alone.high < among.high


def test_very_many_numbers_and_gaps_among_them(monkeypatch):
    monkeypatch.setattr(breakdown, "_MAX_COUNTED", 300)
    log = LOG.assign(age=LOG.age.where(LOG.index % 10 > 0)).sort_values("age")
    [result] = evaluate(log, "always:b", by="age").policies
    assert [one.value for one in result.segments] == [*AGES, "(missing)"]
    assert sum(one.rows for one in result.segments) == ROWS


@pytest.mark.parametrize(
    "numbers",
    [
        [0] * 900 + list(range(1, 101)),
        [0] * 590 + list(range(1, 411)),
        [100] * 900 + list(range(100)),
        (1.7e9 + np.arange(1000)).tolist(),
        (np.arange(-500, 500) * 1e-9).tolist(),
        [2**60 + n for n in range(1000)],
    ],
    ids=["mostly least", "often least", "mostly greatest", "close together", "tiny", "long"],
)
def test_no_bin_holds_far_too_few_or_too_many_rows(numbers):
    bins = Bins(counts := Counter(numbers))
    rows = Counter(map(bins.label_of, numbers))
    assert sorted(rows) == sorted(bins.labels)
    assert min(rows.values()) >= 50
    assert max(rows.values()) <= max(270, max(counts.values()) + 40)
