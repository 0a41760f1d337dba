"""Erases units from the log, beside any running archiver. It can be interrupted and run again."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from propense.domain.errors import LogError
from propense.domain.units import PSEUDONYM, Pseudonyms
from propense.log import format
from propense.log.storage.locations import Location
from propense.log.write import staging
from propense.log.write.encoding import encode, open_own
from propense.log.write.fingerprints import check_secrets, read_fingerprints
from propense.log.write.staging import ReplacedError, Staging

_BLANKS = {"unit": None, "key": None, "context": "{}", "id": None, "also": None}
_ATTEMPTS, _PAUSE_S = 100, 0.1


@dataclass
class Erasure:
    """What has been erased, and what could not be searched."""

    rows: int = 0
    changed: set[str] = field(default_factory=set)
    files_searched: int = 0
    has_pseudonyms: bool = False
    matched_pseudonym: bool = False
    is_in_doubt: bool = False  # whether the secret is the one that the pseudonyms were made with
    faults: list[str] = field(default_factory=list)

    @property
    def files(self) -> int:
        return len(self.changed)


class _Rows(NamedTuple):
    """The rows to erase: those of these units, and of them only the merges or only the others."""

    units: Any
    merges: bool


def is_log(logs: Location) -> bool:
    return bool(format.tables_in(logs)) or staging.FOLDER in logs.names()


def erase_units(
    logs: Location,
    units: Collection[str],
    pseudonyms: Pseudonyms,
    progress: Callable[[float], None],
) -> Erasure:
    """Blanks all that names these people in their rows, in the folder of a whole log."""
    if not is_log(logs):
        raise LogError(
            f"{logs} has no folder named experiment=NAME; give the folder that the archiver writes"
        )
    if are_ids := not all(map(PSEUDONYM.fullmatch, units)):
        check_secrets(logs, pseudonyms)
    _discard_staged(logs)
    files = [
        (name, file) for name, folder in format.tables_in(logs).items() for file in folder.walk()
    ]
    erasure = Erasure(files_searched=len(files))
    ids = {name for unit in units for name in pseudonyms.spellings(unit)}
    ids, with_merges = _with_merged(
        [file for name, file in files if name == format.EVENTS_FOLDER], ids
    )
    # The merges go last, as only they lead to the other ids if this is run again.
    steps = [(name, file, False) for name, file in files]
    steps += [(format.EVENTS_FOLDER, file, True) for file in with_merges]
    wanted = pa.array(ids)
    for done, (name, file, merges) in enumerate(steps, 1):
        try:
            if not (merges and erasure.faults):
                _erase_with_retries(file, Staging(logs, name), _Rows(wanted, merges), erasure)
        except (OSError, pa.ArrowException, LogError) as error:
            erasure.files_searched -= 1
            if file.kind() != "missing":  # Otherwise its retention period has just ended.
                erasure.faults.append(f"{file}: {str(error).strip()}")
        progress(done / len(steps))
    _discard_staged(logs)
    if are_ids and erasure.has_pseudonyms and not (read_fingerprints(logs) or pseudonyms.forgotten):
        # An earlier release kept no fingerprint, so only a match shows that the secret is right.
        erasure.is_in_doubt = not erasure.matched_pseudonym
    return erasure


def erase_in_file(logs: Location, table: str, file: Location, ids: set[str]) -> None:
    """Blanks these ids' rows in a file of one of the log's tables."""
    _erase_with_retries(file, Staging(logs, table), _Rows(pa.array(ids), False), Erasure())


def _with_merged(files: Sequence[Location], ids: set[str]) -> tuple[set[str], list[Location]]:
    """These ids and all that have been merged with them, and the files that have those merges."""
    merges = []
    for file in files:
        with suppress(OSError, pa.ArrowException), file.open_arrow() as opened:  # Erasing names it.
            merges.append((file, pq.read_table(opened, columns=["unit", "also"]).drop_null()))
    while True:
        wanted = pa.array(ids)
        is_theirs = pc.field("unit").isin(wanted) | pc.field("also").isin(wanted)
        theirs = [(file, rows) for file, all in merges if len(rows := all.filter(is_theirs))]
        found = {str(id) for _, rows in theirs for column in rows.columns for id in column}
        if found <= ids:
            return ids, [file for file, _ in theirs]
        ids = ids | found


def _discard_staged(logs: Location) -> None:
    """Deletes all staged files, which may be copies of unerased rows that a dead archiver left.

    A running archiver stages its file again.
    """
    for name in (logs / staging.FOLDER).names():
        if (logs / staging.FOLDER / name).kind() == "folder" and Staging(logs, name).discard():
            time.sleep(logs.longest_move_s)  # Its publication may already have been under way.


def _erase_with_retries(file: Location, staged: Staging, wanted: _Rows, erasure: Erasure) -> None:
    for _ in range(_ATTEMPTS - 1):
        try:
            return _erase(file, staged, wanted, erasure)
        except ReplacedError:
            time.sleep(_PAUSE_S)
    return _erase(file, staged, wanted, erasure)


def _erase(file: Location, staged: Staging, wanted: _Rows, erasure: Erasure) -> None:
    with file.open_arrow() as opened:
        footer = pq.read_metadata(opened)
        labels: Any = footer.metadata or {}
        if format.FORMAT_KEY not in labels:
            raise LogError("the archiver did not write it")
        format.check_version(str(file), labels)
        reader, table = open_own(opened, footer), None
        if "unit" in reader.schema_arrow.names:
            units = reader.read(["unit"])["unit"]
            erasure.has_pseudonyms = erasure.has_pseudonyms or _has_pseudonyms(units)
            is_theirs: Any = pc.is_in(units, wanted.units)
            if "also" in reader.schema_arrow.names:
                is_merge = reader.read(["also"])["also"].is_valid()
                is_theirs = pc.and_(is_theirs, pc.equal(is_merge, pa.scalar(wanted.merges)))
            if count := len(theirs := units.filter(is_theirs)):
                erasure.matched_pseudonym |= _has_pseudonyms(theirs)
                table = reader.read()
    if table is not None:
        for name in _BLANKS.keys() & table.column_names:
            blanked = pc.if_else(is_theirs, pa.scalar(_BLANKS[name], pa.string()), table[name])
            table = table.set_column(table.schema.get_field_index(name), name, blanked)
        group_rows = footer.row_group(0).num_rows
        staged.stage(encode(table, labels, group_rows), file, footer).publish()
        erasure.rows += count
        erasure.changed.add(str(file))


def _has_pseudonyms(units: Any) -> bool:
    return bool(pc.any(pc.match_substring_regex(units, f"^{PSEUDONYM.pattern}$")).as_py())
