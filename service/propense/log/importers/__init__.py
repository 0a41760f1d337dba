"""The formats that a log file can have. A new one is a module here and a line in IMPORTERS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from propense.log.chunk import Chunk
from propense.log.files import LogFile, ending
from propense.log.importers import dsjson
from propense.log.importers.delimited import read_delimited
from propense.log.importers.json_lines import read_json_lines
from propense.log.importers.parquet import read_parquet
from propense.log.selection import Selection


class Importer(NamedTuple):
    """A format of log files. `read` gives the raw columns that `choose_columns` picks."""

    endings: tuple[str, ...]
    read: Callable[[LogFile, Selection], Iterator[Chunk]]
    # What a file with no decisions may still hold, if more than a header.
    skipped: str | None = None
    # Whether a file's metadata can name its experiment, which outranks its folder.
    names_experiment: bool = False


IMPORTERS = (
    Importer((".parquet", ".pq"), read_parquet, names_experiment=True),
    Importer((".csv", ".tsv", ".txt"), read_delimited),
    Importer((".jsonl", ".ndjson", ".json", ".dsjson"), read_json_lines, dsjson.SKIPPED),
)
BY_ENDING = {suffix: importer for importer in IMPORTERS for suffix in importer.endings}


def read_file(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    """A file's chunks, or none if its folder is that of an unwanted experiment."""
    importer = BY_ENDING[ending(file.path)]
    if "experiment" in selection.query.columns:
        file = replace(file, experiment=None)  # A column that the user named outranks the folder.
    if importer.names_experiment or selection.wants_experiment(file.experiment):
        yield from importer.read(file, selection)


def why_empty(files: Sequence[LogFile]) -> str:
    """The message for files that held no decision."""
    only = next(filter(None, (BY_ENDING[ending(file.path)].skipped for file in files)), "a header")
    if len(files) == 1:
        return f"{files[0].path} has no decisions: it is empty, or has only {only}"
    return (
        f"none of the {len(files)} files, from {files[0].path} on, has a decision: "
        f"each is empty, or has only {only}"
    )
