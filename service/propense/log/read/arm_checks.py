"""Checks of a log's arms that need all its rows: their spellings, and any stated split."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy

from propense.domain.errors import LogError
from propense.log.importers.table import Source
from propense.log.read.batch import Batch
from propense.log.read.header import listing
from propense.log.read.query import Query
from propense.log.read.reading import FoundFiles, LogReader
from propense.log.read.split import Split
from propense.log.values.lookalikes import lookalikes, shown_apart
from propense.log.values.spellings import LogSpellings

_FALSE_ALARM = 1e-4


def check_arms(
    source: Source | FoundFiles, spellings: LogSpellings, query: Query, played: Mapping[str, int]
) -> None:
    """Raises LogError unless these arms, each with its count of rows, can be taken as they are."""
    named = query.split.shares if query.split else {}
    pairs = {
        (common, rare)
        for group in (() if query.distinct_arms else lookalikes(played))
        for common, rare in combinations(sorted(group, key=lambda arm: -played[arm]), 2)
        if common not in named or rare not in named
    }
    if pairs:
        with_lists = replace(query, fields=frozenset({"arms", "floor"}))
        batches = LogReader(source, spellings).read(with_lists, lambda fraction: None)
        _refuse_lookalikes(pairs, batches, played)
    if query.split:
        _check_split(query.split, played, query.by_unit)


def _refuse_lookalikes(
    pairs: set[tuple[str, str]], batches: Iterator[Batch], played: Mapping[str, int]
) -> None:
    """Two ids that look alike are two arms if Propense logged both, or if a row offers both."""
    places: dict[str, str] = {}
    own: set[str] = set()
    for batch in batches:
        names, codes = batch.arm.dictionary.to_pylist(), np.asarray(batch.arm.indices)
        doubted = {arm for pair in pairs for arm in pair}
        for code, row in zip(*np.unique(codes, return_index=True), strict=True):
            if (arm := str(names[code])) in doubted:
                places.setdefault(arm, f"{batch.source}, row or line {batch.rows[row]}")
                own.update([arm] if batch.floor is not None else [])
        offered = _rows_offering(batch, doubted)
        pairs = {
            (one, other)
            for one, other in pairs
            if not {one, other} <= own and offered[one].isdisjoint(offered[other])
        }
        if not pairs:
            return
    common, rare = min(pairs)
    first, second = shown_apart(common, rare)
    raise LogError(
        f"{places[rare]}: the arm {second} ({played[rare]:,} of the rows) differs from {first} "
        f"({played[common]:,}) only in letter case, spaces or Unicode form. If they are one arm, "
        "spell them alike. If they are two, pass --distinct-arms"
    )


def _rows_offering(batch: Batch, arms: set[str]) -> dict[str, set[int]]:
    rows: dict[str, set[int]] = {arm: set() for arm in arms}
    if batch.arms is not None:
        items, wanted = batch.arms.flatten().cast(pa.string()), list(arms)
        found = np.asarray(pc.index_in(items, pa.array(wanted)).fill_null(-1))
        row_of = np.repeat(np.arange(len(batch)), np.diff(np.asarray(batch.arms.offsets)))
        for place, row in zip(found[found >= 0], row_of[found >= 0].tolist(), strict=True):
            rows[wanted[place]].add(row)
    return rows


def _check_split(split: Split, played: Mapping[str, int], by_unit: bool) -> None:
    if len(played) > split.arm_count:
        raise LogError(
            f"{split} is a split among {split.arm_count:,} arms, but the log has {len(played):,}: "
            f"{listing(sorted(played))}"
        )
    if by_unit:  # Rows are then not separate draws. The audit counts each unit once.
        return
    counts = dict.fromkeys(split.shares, 0)
    counts |= {split.name_for(arm) or arm: rows for arm, rows in played.items()}
    arms, total = sorted(counts), sum(counts.values())
    seen, shares = np.array([counts[arm] for arm in arms]), [*map(split.share_of, arms)]
    # The binomial chance of so few rows, or of so many.
    tails = np.minimum(
        scipy.special.bdtr(seen, total, shares), scipy.special.bdtrc(seen - 1, total, shares)
    )
    if tails.min() < _FALSE_ALARM / (2 * split.arm_count):
        worst = int(tails.argmin())
        raise LogError(
            f"{split} does not fit the log: {arms[worst]!r} has {seen[worst]:,} of {total:,} rows "
            f"({seen[worst] / total:.1%}), where about {shares[worst] * total:,.0f} were expected. "
            "Either the split was another or changed, or rows are missing. If each user kept an "
            "arm for several rows, pass --column unit=NAME"
        )
