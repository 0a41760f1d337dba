"""Files on a disk."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NoReturn, Self

import pyarrow as pa

from propense.log.storage.location import HIDDEN, Kind, Location

# The day's, the experiment's and the log's own: each may have just gained an entry.
_FOLDERS_TO_SYNC = 3


@dataclass(frozen=True)
class LocalLocation(Location):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    @property
    def absolute(self) -> Path:
        """Without "..", but with links left alone: a link's name is the one the user sees."""
        return Path(os.path.normpath(self.path.absolute()))

    def identity(self) -> Path:
        return self.path.resolve()

    def kind(self) -> Kind:
        if self.path.is_dir():
            return "folder"
        return "file" if self.path.exists() else "missing"

    def size(self) -> int:
        return self.path.stat().st_size

    def names(self) -> list[str]:
        try:
            return [path.name for path in self.path.iterdir()]
        except FileNotFoundError:
            return []

    def walk(self) -> Iterator[Self]:
        # By default os.walk passes over a folder that it cannot read, and so would lose rows.
        def fail(error: OSError) -> NoReturn:
            raise error

        visited: set[Path] = set()
        for folder, folders, names in os.walk(self.path, onerror=fail, followlinks=True):
            real = Path(folder).resolve()
            if real in visited:
                folders.clear()
                continue
            visited.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith(HIDDEN))
            for name in sorted(names):
                if not name.startswith(HIDDEN):
                    yield type(self)(Path(folder, name))

    def open_arrow(self) -> pa.NativeFile:
        return pa.OSFile(str(self.path), "r")

    def open_bytes(self) -> BinaryIO:
        return self.path.open("rb")

    def make_folder(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)

    def write(self, content: pa.Buffer) -> None:
        self.path.write_bytes(memoryview(content))
        _sync(self.path)

    def move_to(self, target: Self) -> None:
        target.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.replace(target.path)
        for folder in target.path.parents[:_FOLDERS_TO_SYNC]:
            _sync(folder)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
