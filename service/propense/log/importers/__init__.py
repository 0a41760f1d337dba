"""The formats that a log file can have. A new one is a module here and a line in IMPORTERS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from propense.log.importers.delimited import read_delimited
from propense.log.importers.dsjson import looks_like_dsjson
from propense.log.importers.json_lines import read_json_lines
from propense.log.importers.parquet import read_parquet
from propense.log.importers.vw_text import looks_like_vw, read_vw_text
from propense.log.read.chunk import Chunk
from propense.log.read.files import LogFile, ending
from propense.log.read.lines import head_of
from propense.log.read.selection import Selection, describe_skipped


class Importer(NamedTuple):
    """A format of log files. `read` gives the raw columns that `choose_columns` picks."""

    endings: tuple[str, ...]
    read: Callable[[LogFile, Selection], Iterator[Chunk]]
    # Whether a text that begins so is surely of this format, whatever the file is called.
    recognises: Callable[[str], bool] | None = None
    # Whether a file's metadata can name its experiment, which outranks its folder.
    names_experiment: bool = False
    # Whether it can read one section of a file without the rest.
    reads_sections: bool = False


IMPORTERS = (
    Importer((".parquet", ".pq"), read_parquet, names_experiment=True, reads_sections=True),
    Importer((".csv", ".tsv", ".txt"), read_delimited),
    Importer((".jsonl", ".ndjson", ".json", ".dsjson"), read_json_lines, looks_like_dsjson),
    Importer((".vw",), read_vw_text, looks_like_vw),
)
BY_ENDING = {suffix: importer for importer in IMPORTERS for suffix in importer.endings}


def _by_content(file: LogFile) -> Importer | None:
    head = head_of(file)
    return next((one for one in IMPORTERS if one.recognises and one.recognises(head)), None)


def has_known_content(file: LogFile) -> bool:
    return _by_content(file) is not None


def read_file(file: LogFile, selection: Selection) -> Iterator[Chunk]:
    """A file's chunks, or none if its folder is that of an unwanted experiment."""
    named = BY_ENDING.get(ending(file.path))
    if "experiment" in selection.query.columns:
        file = replace(file, experiment=None)  # A column that the user named outranks the folder.
    if named and named.names_experiment:
        yield from named.read(file, selection)
    elif selection.wants_experiment(file.experiment) and (importer := _by_content(file) or named):
        yield from importer.read(file, selection)


def sections(file: LogFile, count: int) -> list[LogFile]:
    """A file as `count` sections, which may be empty, or whole if its format has no sections."""
    named = BY_ENDING.get(ending(file.path))
    if count < 2 or file.compressed or not (named and named.reads_sections):
        return [file]
    size = -(-file.size // count)
    return [replace(file, size=size, section=n, section_count=count) for n in range(count)]


def why_empty(files: Sequence[LogFile], selection: Selection) -> str:
    """The message for files that held no decision."""
    skipped = describe_skipped(selection.skipped)
    only = f"what is skipped ({skipped})" if skipped else "a header or lines with just a reward"
    if len(files) == 1:
        return f"{files[0].path} has no decisions: it is empty, or has only {only}"
    return (
        f"none of the {len(files)} files, from {files[0].path} on, has a decision: "
        f"each is empty, or has only {only}"
    )
