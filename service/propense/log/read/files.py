"""Finds the log files behind the paths that a user gave, and opens those that are text."""

import glob
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from propense.domain.errors import LogError
from propense.log.storage.local import HIDDEN, LocalLocation
from propense.log.storage.locations import Location, locate

# Spreadsheets save tab-separated text as .txt, but in a folder such a file is more likely a note.
_ONLY_WHEN_NAMED = ".txt"
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class LogFile:
    """One file of a log, or one section of it."""

    path: Location
    size: int = 0
    # From the nearest folder named experiment=NAME.
    experiment: str | None = None
    # Which of so many runs of its row groups is meant. `size` is then that section's.
    section: int = 0
    section_count: int = 1

    @property
    def compressed(self) -> bool:
        return self.path.absolute.suffix.lower() == ".gz"


def ending(path: Location) -> str:
    """The suffix that names a file's format, which comes before any .gz."""
    return Path(path.absolute.name.lower().removesuffix(".gz")).suffix


def find_files(
    paths: Sequence[str | Path], endings: Collection[str], is_log: Callable[[LogFile], bool]
) -> list[LogFile]:
    """Each file with one of these endings once, sorted by path with numbers in natural order.

    Only where a path has no such file does `is_log` pick files by their content, because beside
    files that are named like logs, any other is likely to be a copy.
    """
    if not paths:
        raise LogError("no log was given; name a file, a folder or a pattern")
    locations = [locate(given) for given in paths]
    usual = [known for known in endings if known != _ONLY_WHEN_NAMED]
    expected = f"{', '.join(usual)}, with or without .gz"
    found: dict[Hashable, LogFile] = {}
    try:
        for location in locations:
            inside = list(_expand(location))
            wanted = [
                path for path, named in inside if ending(path) in (endings if named else usual)
            ]
            others = (_log_file(path) for path, _ in inside)
            files = list(map(_log_file, wanted) if wanted else filter(is_log, others))
            if not files and location.kind() == "file":
                raise LogError(
                    f"{location} is not named like a log, and is neither DSJSON nor Vowpal "
                    f"Wabbit's text; save it as Parquet, CSV or JSON Lines, ending in one of "
                    f"{expected}"
                )
            for file in files:
                found.setdefault(file.path.identity(), file)
    except OSError as error:
        raise LogError(f"{error.filename} cannot be read: {error.strerror}") from None
    if not found:
        raise LogError(
            f"there are no log files ({expected}) in {', '.join(map(str, locations))}. Propense "
            "writes a decision to its log only after the decision's reward window has closed "
            "(reward_window_s) and the archiver has run (--archive-interval)"
        )
    return sorted(found.values(), key=lambda file: _natural_order(file.path))


def _log_file(path: Location) -> LogFile:
    return LogFile(path, path.size(), _experiment(path))


def _expand(path: Location) -> Iterator[tuple[Location, bool]]:
    """Each file, and whether the user named its ending."""
    kind = path.kind()
    if kind == "folder":
        yield from ((inner, False) for inner in path.walk())
    elif kind == "file":
        yield path, True
    elif not _WILDCARD.search(str(path)):
        raise LogError(f"{path} does not exist")
    elif isinstance(path, LocalLocation):
        for match in map(LocalLocation, _match(path.path)):
            named = path.path.suffix == _ONLY_WHEN_NAMED
            yield from _expand(match) if match.kind() == "folder" else [(match, named)]
    else:
        raise LogError(f"{path} does not exist, and patterns match only local files; name a folder")


def _match(pattern: Path) -> list[Path]:
    """What a pattern matches, without hidden names unless the pattern has one."""
    fixed = len(list(takewhile(lambda part: not _WILDCARD.search(part), pattern.parts)))

    def is_hidden(path: Path) -> bool:
        return any(part.startswith(HIDDEN) for part in path.parts[fixed:])

    # Path.glob takes no absolute pattern.
    matches = [Path(match) for match in sorted(glob.glob(str(pattern), recursive=True))]  # noqa: PTH207
    if not matches:
        raise LogError(f"no file matches {pattern}")
    return [match for match in matches if is_hidden(pattern) or not is_hidden(match)]


def _experiment(path: Location) -> str | None:
    folders = (folder.name.partition("=") for folder in path.absolute.parents)
    return next((unquote(name) for key, _, name in folders if key == "experiment" and name), None)


def _natural_order(path: Location) -> tuple[list[list[str | int]], str]:
    parts = [re.split(r"([0-9]+)", part) for part in path.absolute.parts]
    numbered = [[int(run) if i % 2 else run for i, run in enumerate(runs)] for runs in parts]
    return numbered, str(path)
