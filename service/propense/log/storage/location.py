"""What the writer and the readers need of a place that holds files."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager
from pathlib import PurePath
from typing import BinaryIO, Literal, Self

import pyarrow as pa

HIDDEN = (".", "_")

Kind = Literal["file", "folder", "missing"]


class StorageError(OSError):
    """A remote store failed, which says nothing about the contents of a file."""


class Location(ABC):
    """A file or a folder, which need not exist. Failures are OSError, and `str` has no secret."""

    @abstractmethod
    def __truediv__(self, name: str) -> Self: ...

    @property
    @abstractmethod
    def absolute(self) -> PurePath: ...

    @abstractmethod
    def identity(self) -> Hashable:
        """Equal for two ways to name one file."""

    @abstractmethod
    def kind(self) -> Kind: ...

    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def names(self) -> list[str]:
        """Of what is directly in this folder; none if it is missing."""

    @abstractmethod
    def walk(self) -> Iterator[Self]:
        """The files at any depth, skipping hidden files and folders."""

    @abstractmethod
    def open_arrow(self) -> AbstractContextManager[pa.NativeFile]:
        """One version of the file, even if it is replaced meanwhile."""

    @abstractmethod
    def open_bytes(self) -> AbstractContextManager[BinaryIO]:
        """As `open_arrow`, for Python's own readers."""

    @abstractmethod
    def make_folder(self) -> None:
        """With its parents, where folders must be made."""

    def prepare_folder(self) -> None:
        """Fails at once if this cannot be the folder of a log."""
        self.make_folder()

    @abstractmethod
    def write(self, content: pa.Buffer) -> None:
        """Durable on return. A failure may leave a part of the file."""

    @abstractmethod
    def move_to(self, target: Self) -> None:
        """Replaces `target` atomically and durably. Fails if this file has been deleted."""

    @abstractmethod
    def delete(self) -> None:
        """A missing file is no error."""
