import hashlib
import pickle
from dataclasses import replace

import numpy as np
import pytest

from harness.models import random_model
from propense_policies.trained.model import ModelFileError, dump_model, load_model

MODEL = random_model(20)
FILE = dump_model(MODEL)


def resealed(old, new):
    content = FILE[:-32].replace(old, new, 1)
    return content + hashlib.sha256(content).digest()


def test_a_round_trip_changes_nothing():
    loaded = load_model(FILE)
    assert dump_model(loaded) == FILE
    assert loaded.catalogue == MODEL.catalogue
    assert all(np.array_equal(loaded.ranker[name], MODEL.ranker[name]) for name in MODEL.ranker)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "not written by"),
        (pickle.dumps(MODEL.generator), "not written by"),
        (FILE[:-1], "cut short"),
        (FILE.replace(b"item-1", b"item-x"), "damaged"),
        (resealed(b"model 3", b"model 4"), "format 4"),
        (resealed(b'"width":8', b'"width":9'), "do not fit"),
        (resealed(b'"width":8', b'"width":99999999'), "width"),
        (resealed(b"item-1", b"item-0"), "twice"),
        (
            dump_model(replace(MODEL, ranker=MODEL.ranker | {"mix_out": np.full(16, np.nan)})),
            "diverged",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(file, message):
    with pytest.raises(ModelFileError, match=message):
        load_model(file)
