"""Finds the log files behind the paths that a user gave."""

import glob
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from propense.domain.errors import LogError
from propense.log.storage import HIDDEN, LocalLocation, Location, locate

_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".csv": "delimited",
    ".tsv": "delimited",
    ".jsonl": "json_lines",
    ".ndjson": "json_lines",
    ".json": "json_lines",
    ".dsjson": "json_lines",
}
# Spreadsheets save tab-separated text as .txt, but in a folder such a file is more likely a note.
_FORMATS_WHEN_NAMED = {**_FORMATS, ".txt": "delimited"}
_ENDINGS = f"{', '.join(_FORMATS)}, with or without .gz"
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class LogFile:
    path: Location
    format: str
    size: int
    # From the nearest folder named experiment=NAME.
    experiment: str | None

    @property
    def compressed(self) -> bool:
        return self.path.absolute.suffix.lower() == ".gz"


def find_files(paths: Sequence[str | Path]) -> list[LogFile]:
    """Each log file once, sorted by path with numbers in their natural order."""
    if not paths:
        raise LogError("no log was given; name a file, a folder or a pattern")
    locations = [locate(given) for given in paths]
    found: dict[Hashable, LogFile] = {}
    try:
        for location in locations:
            for path in _expand(location):
                found.setdefault(path.identity(), _describe(path))
    except OSError as error:
        raise LogError(f"{error.filename} cannot be read: {error.strerror}") from None
    if not found:
        raise LogError(
            f"there are no log files ({_ENDINGS}) in {', '.join(map(str, locations))}. Propense "
            "writes a decision to its log only after the decision's reward window has closed "
            "(reward_window_s) and the archiver has run (--archive-interval)"
        )
    return sorted(found.values(), key=lambda file: _natural_order(file.path))


def _expand(path: Location) -> Iterator[Location]:
    kind = path.kind()
    if kind == "folder":
        yield from _walk(path)
    elif kind == "file":
        if _suffix(path) not in _FORMATS_WHEN_NAMED:
            raise LogError(
                f"{path} is not named like a log; save it as Parquet, CSV or JSON Lines, "
                f"ending in one of {_ENDINGS}"
            )
        yield path
    elif not _WILDCARD.search(str(path)):
        raise LogError(f"{path} does not exist")
    elif isinstance(path, LocalLocation):
        yield from _match(path.path)
    else:
        raise LogError(f"{path} does not exist, and patterns match only local files; name a folder")


def _match(pattern: Path) -> Iterator[Location]:
    fixed = len(list(takewhile(lambda part: not _WILDCARD.search(part), pattern.parts)))
    hidden_on_purpose = any(part.startswith(HIDDEN) for part in pattern.parts[fixed:])
    # Path.glob takes no absolute pattern.
    matches = [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))]  # noqa: PTH207
    if not matches:
        raise LogError(f"no file matches {pattern}")
    for match in matches:
        if not hidden_on_purpose and any(part.startswith(HIDDEN) for part in match.parts[fixed:]):
            continue
        path = LocalLocation(match)
        if match.is_dir():
            yield from _walk(path)
        elif _suffix(path) in (_FORMATS_WHEN_NAMED if pattern.suffix == ".txt" else _FORMATS):
            yield path


def _walk(top: Location) -> Iterator[Location]:
    return (path for path in top.walk() if _suffix(path) in _FORMATS)


def _suffix(path: Location) -> str:
    return Path(path.absolute.name.lower().removesuffix(".gz")).suffix


def _describe(path: Location) -> LogFile:
    folders = (folder.name.partition("=") for folder in path.absolute.parents)
    experiment = next(
        (unquote(name) for key, _, name in folders if key == "experiment" and name), None
    )
    return LogFile(path, _FORMATS_WHEN_NAMED[_suffix(path)], path.size(), experiment)


def _natural_order(path: Location) -> tuple[list[list[str | int]], str]:
    parts = [re.split(r"([0-9]+)", part) for part in path.absolute.parts]
    numbered = [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts]
    return numbered, str(path)
