"""Finds the log files behind the paths that a user gave."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from propense.errors import LogError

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
_HIDDEN = (".", "_")
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class LogFile:
    path: Path
    format: str
    size: int
    # From the nearest folder named experiment=NAME.
    experiment: str | None

    @property
    def compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"


def find_files(paths: Sequence[str | Path]) -> list[LogFile]:
    """Each log file once, sorted by path with numbers in their natural order."""
    if not paths:
        raise LogError("no log was given; name a file, a folder or a pattern")
    found: dict[Path, LogFile] = {}
    try:
        for given in paths:
            for path in _expand(Path(given).expanduser()):
                found.setdefault(path.resolve(), _describe(path))
    except OSError as error:
        raise LogError(f"{error.filename} cannot be read: {error.strerror}") from None
    if not found:
        raise LogError(
            f"there are no log files ({_ENDINGS}) in {', '.join(map(str, paths))}. Propense writes "
            "a decision to its log only after the decision's reward window has closed "
            "(reward_window_s) and the archiver has run (--archive-interval)"
        )
    return sorted(found.values(), key=lambda file: _natural_order(file.path))


def _expand(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from _walk(path)
    elif path.exists():
        if _suffix(path) not in _FORMATS_WHEN_NAMED:
            raise LogError(
                f"{path} is not named like a log; save it as Parquet, CSV or JSON Lines, "
                f"ending in one of {_ENDINGS}"
            )
        yield path
    elif _WILDCARD.search(str(path)):
        yield from _match(path)
    else:
        raise LogError(f"{path} does not exist")


def _match(pattern: Path) -> Iterator[Path]:
    fixed = len(list(takewhile(lambda part: not _WILDCARD.search(part), pattern.parts)))
    hidden_on_purpose = any(part.startswith(_HIDDEN) for part in pattern.parts[fixed:])
    # Path.glob takes no absolute pattern.
    matches = [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))]  # noqa: PTH207
    if not matches:
        raise LogError(f"no file matches {pattern}")
    for match in matches:
        if not hidden_on_purpose and any(part.startswith(_HIDDEN) for part in match.parts[fixed:]):
            continue
        if match.is_dir():
            yield from _walk(match)
        elif _suffix(match) in (_FORMATS_WHEN_NAMED if pattern.suffix == ".txt" else _FORMATS):
            yield match


def _walk(top: Path) -> Iterator[Path]:
    # By default os.walk passes over a folder that it cannot read, which would lose rows silently.
    def fail(error: OSError) -> NoReturn:
        raise error

    visited: set[Path] = set()
    for folder, folders, names in os.walk(top, onerror=fail, followlinks=True):
        real = Path(folder).resolve()
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(_HIDDEN))
        for name in sorted(names):
            if not name.startswith(_HIDDEN) and _suffix(Path(name)) in _FORMATS:
                yield Path(folder, name)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _describe(path: Path) -> LogFile:
    folders = (folder.name.partition("=") for folder in _absolute(path).parents)
    experiment = next(
        (unquote(name) for key, _, name in folders if key == "experiment" and name), None
    )
    return LogFile(path, _FORMATS_WHEN_NAMED[_suffix(path)], path.stat().st_size, experiment)


def _absolute(path: Path) -> Path:
    """Without "..", but with links left alone, since a link's name is the one the user sees."""
    return Path(os.path.normpath(path.absolute()))


def _natural_order(path: Path) -> tuple[list[list[str | int]], str]:
    parts = [re.split(r"([0-9]+)", part) for part in _absolute(path).parts]
    numbered = [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts]
    return numbered, str(path)
