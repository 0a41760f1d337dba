"""`--propensity`, for an A/B export that does not record its split."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from propense import evaluate
from propense.cli import teach
from propense.domain.errors import LogError
from tests.support.logs import evaluate_json, invoke, values


def export(shares, rows=2000):
    random = np.random.default_rng(0)
    arm = random.choice(list(shares), rows, p=list(shares.values()))
    return pd.DataFrame(
        {"arm": arm, "reward": 1 * (random.random(rows) < 0.1 + 0.4 * (arm == "b"))}
    )


EVEN, UNEVEN, THIRDS = {"a": 0.5, "b": 0.5}, {"a": 0.9, "b": 0.1}, dict.fromkeys("abc", 1 / 3)


@pytest.mark.parametrize(
    ("shares", "stated", "ending"),
    [
        (EVEN, "0.5", "csv"),
        (THIRDS, "0.33", "parquet"),
        (THIRDS, "1/3", "jsonl"),
        (UNEVEN, "b=10%, a=90%", "csv"),
        ({"2.0": 0.9, "b": 0.1}, "2.0=0.9,b=0.1", "csv"),
    ],
)
def test_a_stated_split_gives_what_recorded_propensities_give(tmp_path, shares, stated, ending):
    rows, path = export(shares), tmp_path / f"ab.{ending}"
    if ending == "jsonl":
        rows.to_json(path, orient="records", lines=True)
    else:
        getattr(rows, f"to_{ending}")(path, index=False)
    result = evaluate_json(path, "always:b", options=["--propensity", stated])
    [found] = result["policies"]
    ips = (rows.reward * (rows.arm == "b") / shares["b"]).mean()
    assert (found["verdict"], values(found)["ips"]) == ("better", pytest.approx(ips))
    assert (result["audit"]["frequencies"], result["warnings"]) == ("agree", [])
    assert "--propensity" in invoke(path, "--policy=uniform").stderr


@pytest.mark.parametrize(
    ("rows", "stated", "message"),
    [
        (export(UNEVEN), 0.5, r"does not fit.*of 2,000 rows.*about 1,000"),
        (export(UNEVEN), {"a": 0.1, "b": 0.9}, "does not fit"),
        (export({"a": 0.51, "b": 0.49}, 200_000), 0.5, "does not fit"),
        (export(EVEN), 0.25, "does not fit"),
        (export(EVEN), "a=0.4,b=0.4,c=0.2", "'c' has 0 of"),
        (export(THIRDS), 0.5, "among 2 arms, but the log has 3"),
        (export(THIRDS), "a=0.5,b=0.5", "row .*'c'.*has a share"),
        (export({"a": 0.5, "b": 0.49, "B": 0.01}), 0.5, "'B'.*differs from 'b'"),
        (export({"a": 0.5, "b": 0.49, "B": 0.01}), "a=.5,b=.5", "If 'B' is 'b'"),
        (export(EVEN).assign(propensity=0.5), 0.5, "records its own propensity"),
        (export(EVEN).assign(arms='["a", "b", "c"]'), 0.5, "`arms` are not those"),
        (export(UNEVEN), 0.9, "name the arms"),
        (export(EVEN), "a=0.5,b=0.4", "add up to 0.9"),
        (export(EVEN), "a=0.5,a=0.5", "each arm once"),
        *((export(EVEN), bad, "found .*such as 0.5") for bad in (0, 50, "nan", "1/0", "score")),
    ],
)
def test_a_split_that_cannot_be_right_is_refused(rows, stated, message):
    with pytest.raises(LogError, match=message):
        evaluate(rows, "uniform", propensity=stated)


def test_users_who_kept_their_arm_count_once_towards_the_split():
    users = export(EVEN, 600).rename_axis("user").reset_index()
    rows = users.loc[users.index.repeat(np.where(users.arm == "a", 5, 1))]
    with pytest.raises(LogError, match="--column unit=NAME"):
        evaluate(rows, "always:b", propensity=0.5)
    for stated, finding in [(0.5, "agree"), ("a=0.83,b=0.17", "disagree")]:
        result = evaluate(rows, "always:b", propensity=stated, columns={"unit": "user"})
        assert result.audit.frequencies == finding


def test_teaching_checks_the_split_and_knows_a_row_whatever_is_stated(tmp_path, monkeypatch):
    taught = []

    def learn(name, examples):
        taught.append([example["id"] for example in examples])
        return {"learned": len(taught[-1]), "clipped": 0, "clipped_by": 0}

    config = {"config": {"arms": ["a", "b"]}}
    client = SimpleNamespace(experiment=lambda name: config, teach=learn)
    monkeypatch.setattr(teach, "connected", lambda url, key: nullcontext(client))
    export(EVEN, 200).to_csv(path := tmp_path / "ab.csv", index=False)
    for stated in ("0.5", "a=0.52,b=0.48"):
        teach.teach("headline", [str(path)], propensity=stated)
    with pytest.raises(LogError, match="does not fit"):
        teach.teach("headline", [str(path)], propensity="a=0.9,b=0.1")
    first, second = taught
    assert (len(first), first) == (200, second)
