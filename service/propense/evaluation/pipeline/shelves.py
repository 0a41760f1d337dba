"""A catalogue's candidates as a policy saw them: with their signals, and their features then."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from propense.log.catalogues import ItemVersions, folder_of, item_versions
from propense.log.read.batch import Batch
from propense_policies.arrays import NO_ARM, Ints
from propense_policies.catalogue.signals import SIGNALS, Described, SignalRows, from_characters
from propense_policies.catalogue.tokens import WIDTH
from propense_policies.visits import Features, Items


class _Logged(Described):
    """Candidates' own features. The catalogue's files are read only if a policy asks for those."""

    def __init__(self, batch: Batch, id_of: Ints, row_of: Ints) -> None:
        assert batch.arms is not None
        listed: Any = batch.arms.flatten()
        self._batch, self._row_of = batch, row_of
        self.ids, self._id_of = listed.dictionary.to_pylist(), id_of

    @cached_property
    def _versions(self) -> tuple[list[ItemVersions], Ints, Ints]:
        """The catalogues, and each candidate's catalogue, or else −1, and its version there."""
        sources, revisions = self._batch.shelf_source, self._batch.catalogue_revision
        assert sources is not None
        assert revisions is not None
        catalogues: list[ItemVersions] = []
        which, versions = np.full(len(self._id_of), -1), np.zeros(len(self._id_of), np.int64)
        for place, source in enumerate(sources.values):
            if source and len(own := np.flatnonzero(sources.index[self._row_of] == place)):
                which[own] = len(catalogues)
                catalogues.append(item_versions(folder_of(source["logs"], source["name"])))
                versions[own] = catalogues[-1].find(
                    self.ids, self._id_of[own], revisions[self._row_of[own]]
                )
        return catalogues, which, versions

    def fields(self, places: Ints) -> Sequence[Features]:
        catalogues, which, versions = self._versions
        pairs = zip(which[places].tolist(), versions[places].tolist(), strict=True)
        found: list[Features] = [
            catalogues[at].fields(version) if at >= 0 else {} for at, version in pairs
        ]
        if (brought := self._batch.arm_features) is None or not any(brought.values):
            return found
        documents = (brought.values[at] for at in brought.index[self._row_of[places]].tolist())
        ids = (self.ids[at] for at in self._id_of[places].tolist())
        return [
            {**own, **more.get(id, {})} for own, more, id in zip(found, documents, ids, strict=True)
        ]

    def tokens(self, places: Ints) -> Ints:
        catalogues, which, versions = self._versions
        tokens = np.zeros((len(places), WIDTH), np.int64)
        for at, catalogue in enumerate(catalogues):
            is_theirs = which[places] == at
            tokens[is_theirs] = catalogue.tokens(versions[places[is_theirs]])
        return tokens


def shelf_items(batch: Batch) -> tuple[Items, Ints]:
    """The candidates, and each row's places among them. A page's slots share theirs if they can."""
    assert batch.arms is not None
    assert batch.signals is not None
    offsets, texts = np.asarray(batch.arms.offsets, np.int64), batch.signals
    listed: Any = batch.arms.flatten()
    lengths, codes = np.diff(offsets), np.asarray(listed.indices, np.int64)
    is_new = np.ones(len(batch), bool)
    if batch.decision is not None:
        is_new[1:] = (np.diff(batch.decision) > 0) | np.asarray(pc.not_equal(texts[1:], texts[:-1]))
        is_new[1:] |= lengths[1:] != lengths[:-1]
        differs = codes != codes[np.arange(len(codes)) - np.repeat(lengths * ~is_new, lengths)]
        is_new |= np.add.reduceat(differs, offsets[:-1]) > 0
    rows = np.flatnonzero(is_new)
    counts, own = lengths[rows], texts.take(rows).cast(pa.large_string())
    starts = counts.cumsum() - counts
    positions = np.arange(counts.sum()) - starts.repeat(counts)
    buffers: Any = own.buffers()
    ends, characters = (
        np.frombuffer(buffers[1], np.int64),
        np.frombuffer(buffers[2] or b"!", np.uint8),
    )
    # A row has the first signal of all its arms, then the next. An earlier release may have fewer.
    at = (
        ends[: len(rows)].repeat(counts)
        + positions
        + np.arange(len(SIGNALS))[:, None] * counts.repeat(counts)
    )
    levels = from_characters(characters.take(at, mode="clip")) * (
        at < ends[1 : len(rows) + 1].repeat(counts)
    )
    id_of = codes[offsets[rows].repeat(counts) + positions]
    described, columns = _Logged(batch, id_of, rows.repeat(counts)), np.arange(lengths.max())
    ids = np.array(described.ids, object)[id_of].tolist()
    candidates = np.where(
        columns < lengths[:, None], starts[is_new.cumsum() - 1, None] + columns, NO_ARM
    )
    return Items(ids, SignalRows(levels, positions, described)), candidates
