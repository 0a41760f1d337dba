"""The log's table of each catalogue's changes, from which a decision's items get their features."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from propense.domain.errors import LogError
from propense.log.format import CATALOGUES_FOLDER, TIMESTAMP
from propense.log.storage.locations import Location
from propense.log.write.writer import LogWriter
from propense_policies.arrays import Ints, in_use
from propense_policies.catalogue.tokens import WIDTH, item_tokens
from propense_policies.visits import Features

_COLUMNS: dict[str, pa.DataType] = {
    "timestamp": TIMESTAMP,  # the revision
    "id": pa.string(),
    "features": pa.string(),  # null once it has been deleted
    "available": pa.bool_(),
}
SCHEMA = pa.schema(_COLUMNS)


def folder_of(logs: Location, catalogue: str) -> Location:
    return logs / CATALOGUES_FOLDER / f"catalogue={catalogue}"


class CatalogueWriter(LogWriter):
    _ordered_by = "timestamp"

    def __init__(self, logs: Location, catalogue: str, series: str) -> None:
        super().__init__(logs, catalogue, series, f"{CATALOGUES_FOLDER}-{catalogue}")
        self._folder = folder_of(logs, catalogue)


class ItemVersions:
    """Every version that a catalogue's items have had. Version 0 is that of an unknown item."""

    def __init__(self, files: Sequence[Location]) -> None:
        tables = [
            pa.table(
                {"timestamp": [0], "id": [""], "features": ["{}"], "available": [False]}, SCHEMA
            )
        ]
        for file in files:
            with file.open_arrow() as opened:
                tables.append(pq.read_table(opened, schema=SCHEMA, page_checksum_verification=True))
        table = pa.concat_tables(tables).drop_null().sort_by("timestamp")
        encoded: Any = table["id"].combine_chunks().dictionary_encode()
        self._features, self._names = table["features"], encoded.dictionary
        self._numbers = dict(zip(self._names.to_pylist(), range(len(self._names)), strict=True))
        self._revisions = np.asarray(table["timestamp"].cast(pa.int64()))
        self._number_of = np.asarray(encoded.indices, np.int64)
        self._keys = np.sort(self._number_of * len(table) + np.arange(len(table)))
        self._tokens = np.zeros((len(table), WIDTH), np.int32)
        self.fields = lru_cache(maxsize=100_000)(self._fields)

    def find(self, ids: Sequence[str], id_of: Ints, revisions: Ints) -> Ints:
        """The version that each of some items had at a revision."""
        numbers, count = np.array([self._numbers.get(id, 0) for id in ids])[id_of], len(self._keys)
        latest = self._revisions.searchsorted(revisions, "right") - 1
        found = self._keys[self._keys.searchsorted(numbers * count + latest, "right") - 1]
        return np.where(found // count == numbers, found % count, 0)

    def _fields(self, version: int) -> Features:
        fields: Features = json.loads(self._features[version].as_py())
        return fields

    def tokens(self, versions: Ints) -> Ints:
        used, _ = in_use(versions, len(self._tokens))
        for version in used[self._tokens[used, 0] == 0].tolist():
            id = self._names[self._number_of[version]].as_py()
            self._tokens[version] = item_tokens(id, self._fields(version))
        return self._tokens[versions].astype(np.int64)


def item_versions(folder: Location) -> ItemVersions:
    """A catalogue's folder, as read when its files last changed."""
    files: list[Location] = list(folder.walk()) if folder.kind() == "folder" else []
    if not files:
        raise LogError(
            f"{folder} is missing, and has the features of the items that were offered; keep "
            f"{CATALOGUES_FOLDER}/ beside the experiment's folder, as the archiver writes it"
        )
    return _read(tuple((file, file.size()) for file in files))


@lru_cache(maxsize=2)
def _read(files: tuple[tuple[Location, int], ...]) -> ItemVersions:
    try:
        return ItemVersions([file for file, _ in files])
    except (OSError, pa.ArrowException) as error:
        raise LogError(f"the catalogue's files cannot be read ({str(error).strip()})") from None
