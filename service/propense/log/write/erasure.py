"""Erases units from the log, beside any running archiver. It can be interrupted and run again."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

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

_BLANKS = {"unit": None, "key": None, "context": "{}"}
_ATTEMPTS, _PAUSE_S = 100, 0.1


@dataclass
class Erasure:
    """What has been erased, and what could not be searched."""

    rows: int = 0
    files: int = 0
    files_searched: int = 0
    has_pseudonyms: bool = False
    matched_pseudonym: bool = False
    is_in_doubt: bool = False  # whether the secret is the one that the pseudonyms were made with
    faults: list[str] = field(default_factory=list)


def erase_units(
    logs: Location,
    units: Collection[str],
    pseudonyms: Pseudonyms,
    progress: Callable[[float], None],
) -> Erasure:
    """Blanks the `unit`, `key` and `context` of the units' rows, in the folder of a whole log."""
    wanted = pa.array([name for unit in units for name in pseudonyms.spellings(unit)], pa.string())
    if not (experiments := format.experiments_in(logs)) and staging.FOLDER not in logs.names():
        raise LogError(
            f"{logs} has no folder named experiment=NAME; give the folder that the archiver writes"
        )
    if are_ids := not all(map(PSEUDONYM.fullmatch, units)):
        check_secrets(logs, pseudonyms)
    _discard_staged(logs)
    files = [(name, file) for name, folder in experiments.items() for file in folder.walk()]
    erasure = Erasure()
    for done, (name, file) in enumerate(files, 1):
        try:
            _erase_with_retries(file, Staging(logs, name), wanted, erasure)
        except (OSError, pa.ArrowException, LogError) as error:
            if file.kind() != "missing":  # Otherwise its retention period has just ended.
                erasure.faults.append(f"{file}: {str(error).strip()}")
        progress(done / len(files))
    _discard_staged(logs)
    if are_ids and erasure.has_pseudonyms and not (read_fingerprints(logs) or pseudonyms.forgotten):
        # An earlier release kept no fingerprint, so only a match shows that the secret is right.
        erasure.is_in_doubt = not erasure.matched_pseudonym
    return erasure


def _discard_staged(logs: Location) -> None:
    """Deletes all staged files, which may be copies of unerased rows that a dead archiver left.

    A running archiver stages its file again.
    """
    for name in (logs / staging.FOLDER).names():
        if (logs / staging.FOLDER / name).kind() == "folder" and Staging(logs, name).discard():
            time.sleep(logs.longest_move_s)  # Its publication may already have been under way.


def _erase_with_retries(file: Location, staged: Staging, wanted: Any, erasure: Erasure) -> None:
    for _ in range(_ATTEMPTS - 1):
        try:
            return _erase(file, staged, wanted, erasure)
        except ReplacedError:
            time.sleep(_PAUSE_S)
    return _erase(file, staged, wanted, erasure)


def _erase(file: Location, staged: Staging, wanted: Any, erasure: Erasure) -> None:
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
            if count := len(theirs := units.filter(is_theirs := pc.is_in(units, wanted))):
                erasure.matched_pseudonym |= _has_pseudonyms(theirs)
                table = reader.read()
    if table is not None:
        for name, blank in _BLANKS.items():
            blanked = pc.if_else(is_theirs, pa.scalar(blank, pa.string()), table[name])
            table = table.set_column(table.schema.get_field_index(name), name, blanked)
        staged.stage(encode(table, labels), file, footer).publish()
        erasure.rows, erasure.files = erasure.rows + count, erasure.files + 1
    erasure.files_searched += 1


def _has_pseudonyms(units: Any) -> bool:
    return bool(pc.any(pc.match_substring_regex(units, f"^{PSEUDONYM.pattern}$")).as_py())
