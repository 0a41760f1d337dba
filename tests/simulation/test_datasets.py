import math

import numpy as np
import pytest

from propense.domain.errors import PropenseError
from propense.log.read.labelled import read_labelled
from propense.simulation.engine import simulate
from propense.simulation.environments import Dataset
from propense_policies import POLICIES, ContextualPolicy
from tests.support.policies import UNSCORED


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "rows.csv").write_bytes(text.encode())
        return tmp_path / "rows.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "size,colour,kind\n1.5,red,b\n,blue,a\n3,,b\n",
        "\ufeffMy export\r\n\r\nsize;colour;Kind;\r\n1,5;red;b;\r\n;;;\r\n;blue; a ;\r\n3;;b;",
        ',kind,size,colour\n0,b,1.5,"red"\n1,a,NA,blue\n2,b,3.0,\n',
    ],
)
def test_numbers_are_numbers_and_empty_cells_are_missing(saved, text):
    table = read_labelled(saved(text), "kind")
    assert table.contexts == [{"size": 1.5, "colour": "red"}, {"colour": "blue"}, {"size": 3}]
    assert (table.classes, table.labels.tolist()) == (["a", "b"], [1, 0, 1])
    assert not table.warnings


def test_likely_slips_of_typing_are_kept_and_warned_of(saved):
    table = read_labelled(saved("size,kind\n1,tea\nabout 2,Tea.\n"), "kind")
    assert table.classes == ["Tea.", "tea"]
    spelling, mixture = table.warnings
    assert "'Tea.' and 'tea'" in spelling
    assert "'about 2'" in mixture


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ("x,kind\n", "has no rows"),
        ("x,y\n1,2\n", "no column 'kind'.*'x', 'y'"),
        ("kind\na\nb\n", "no column but"),
        ("x,x,kind\n1,2,a\n", "more than one column"),
        ("x,kind\n1,a\n2,\n", "line 3.*class"),
        ("x,kind\n1,a\nx,kind\n2,b\n", "line 3.*second header"),
        ("x,kind\n1,a\n2,b\n3,Total\n", "line 4.*totals row"),
        ("x,kind\n1,a\n2,a\n", "number of classes"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(saved, text, message):
    with pytest.raises(PropenseError, match=message):
        Dataset(saved(text), "kind")


@pytest.mark.parametrize("name", UNSCORED)
def test_only_contextual_policies_beat_chance_on_balanced_classes(saved, name):
    path = saved("colour,kind\n" + "red,a\n" * 100 + "blue,b\n" * 100)
    [result] = simulate(Dataset(path, "kind"), [name], runs=1).policies
    beats_chance = result.mean_reward.mean > 0.5 + 4 * math.sqrt(0.25 / 200)
    assert beats_chance == issubclass(POLICIES[name], ContextualPolicy)
    assert result.total_reward.mean + result.regret.mean == 200


def test_a_run_sees_each_row_once_in_an_order_of_its_own(saved):
    dataset = Dataset(saved("x,kind\n" + "1,a\n2,b\n" * 20), "kind")
    first, second = dataset.visitors(0, range(2)).T
    assert sorted(first) == sorted(second) == list(range(40))
    assert not np.array_equal(first, second)
    assert np.array_equal(dataset.visitors(0, range(1, 2))[:, 0], second)
