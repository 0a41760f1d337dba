"""The archiver's files, where every row has many candidates with features of their own."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from propense.domain.decision import Decision, Offer, Outcome, make_token
from propense.log import format
from propense.log.storage.locations import locate
from propense.log.write.writer import LogWriter

ARMS = [f"item-{number}" for number in range(100)]


def features(row):
    return json.dumps({arm: {"score": row, "title": arm * 10} for arm in ARMS})


def write(writer, rows):
    offers = {
        b"%d" % row: Offer(ARMS, features(row).encode(), "scores", b"{}", 0.1) for row in rows
    }
    even = np.full(len(ARMS), 0.01).tobytes()
    decisions = [
        Decision("feed", make_token(1 + row, b""), 1, 0.01, 0, 1, 0, 0, ARMS[0], b"%d" % row, even)
        for row in rows
    ]
    table = format.to_table(decisions, [Outcome(0.0)] * len(rows), offers)
    for staged in writer.stage(table, rows.stop):
        staged.publish()


def test_a_growing_file_holds_each_row_of_features_once(tmp_path):
    writer = LogWriter(locate(tmp_path), "feed", "0")
    for rows in (range(10), range(10, 300), range(300, 400)):
        write(writer, rows)
    (path,) = tmp_path.glob("experiment=feed/*/*")
    file, expected = pq.ParquetFile(path), list(map(features, range(400)))
    assert file.schema_arrow.field("arm_features").type == pa.string()
    assert file.read()["arm_features"].to_pylist() == expected
    stored = file.metadata.row_group(0).column(file.schema_arrow.get_field_index("arm_features"))
    assert stored.total_uncompressed_size < 1.01 * sum(map(len, expected))
