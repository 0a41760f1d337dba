"""Numbered partitions on disk, for what is too large to hold."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar

from propense.domain.errors import LogError

T = TypeVar("T")


class Spill(Generic[T]):
    """The folder is made on first use. Only this user can write to it, so pickles are safe."""

    def __init__(self) -> None:
        self._folder: TemporaryDirectory[str] | None = None
        self._paths: dict[int, Path] = {}

    @property
    def partitions(self) -> list[int]:
        return sorted(self._paths)

    def append(self, partition: int, piece: T) -> None:
        with _explaining_failure():
            self._folder = self._folder or TemporaryDirectory(prefix="propense-")
            path = self._paths.setdefault(partition, Path(self._folder.name, str(partition)))
            with path.open("ab") as file:
                pickle.dump(piece, file, pickle.HIGHEST_PROTOCOL)

    def read(self, partition: int) -> Iterator[T]:
        """In the order of appending."""
        with _explaining_failure(), self._paths[partition].open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()
        self._folder, self._paths = None, {}


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LogError(
            f"a log this long needs temporary files, which failed ({error}); "
            "set TMPDIR to a folder with room"
        ) from None
