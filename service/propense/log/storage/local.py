"""A log on a disk. S3Location has the same methods, and their contracts are stated here."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, NoReturn, Self

import pyarrow as pa

HIDDEN = (".", "_")
# A log has personal data, so it is for its owner and its group alone.
_FILE_MODE, _FOLDER_MODE = 0o640, 0o750

Kind = Literal["file", "folder", "missing"]


@dataclass(frozen=True)
class LocalLocation:
    """A file or a folder on a disk, which need not exist. Failures are OSError.

    Arrow's local filesystem is not used: it cannot sync, and refuses names such as run:1.csv.
    """

    path: Path
    # How long after its source was deleted a move that was under way may still appear.
    longest_move_s: ClassVar[float] = 0

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.path / name)

    @property
    def parent(self) -> Self:
        return type(self)(self.absolute.parent)

    @property
    def absolute(self) -> Path:
        """The full path, without "..". Links stay, since a link's name is the one the user sees."""
        return Path(os.path.normpath(self.path.absolute()))

    def identity(self) -> Path:
        """A value that is equal for two ways to name one file."""
        return self.path.resolve()

    def kind(self) -> Kind:
        if self.path.is_dir():
            return "folder"
        return "file" if self.path.exists() else "missing"

    def size(self) -> int:
        return self.path.stat().st_size

    def names(self) -> list[str]:
        """The names directly in this folder; none if it is missing."""
        try:
            return [path.name for path in self.path.iterdir()]
        except FileNotFoundError:
            return []

    def walk(self) -> Iterator[Self]:
        """The files at any depth, skipping hidden files and folders."""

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
        """Opens one version of the file, even if it is replaced meanwhile."""
        return pa.OSFile(str(self.path), "r")

    def open_bytes(self) -> BinaryIO:
        return self.path.open("rb")

    def prepare_folder(self) -> None:
        """Fails at once if this cannot be the folder of a log. Closes what is there to others."""
        _make_folder(self.path)
        for top in (*self.path.glob("experiment=*"), *self.path.glob("_*")):
            if top.stat().st_mode & stat.S_IRWXO:
                for path in (*top.rglob("*"), top):  # `top` is last, so a cut-off pass is redone.
                    with suppress(PermissionError, FileNotFoundError):
                        path.chmod(path.stat().st_mode & ~stat.S_IRWXO)

    def write(self, content: pa.Buffer) -> None:
        """Writes the file durably. A failure may leave a part of it."""
        _make_folder(self.path.parent)
        with open(self.path, "wb", opener=partial(os.open, mode=_FILE_MODE)) as file:
            file.write(memoryview(content))
        _take_folders_owner(self.path)
        _sync(self.path)

    def move_to(self, target: Any) -> None:
        """Replaces `target` atomically and durably. Fails if this file has been deleted."""
        final = Path(target.path)
        _make_folder(final.parent)
        self.path.replace(final)
        _sync(final.parent)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def delete_if_empty(self) -> None:
        if not self.names():
            with suppress(FileNotFoundError):
                self.path.rmdir()


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        if not path.parent.exists():
            _make_folder(path.parent)
        path.mkdir(_FOLDER_MODE, exist_ok=True)
        _take_folders_owner(path)
        _sync(path.parent)


def _take_folders_owner(path: Path) -> None:
    """Keeps what root writes, as in `sudo propense erase`, open to the archiver's own user."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        with suppress(PermissionError):  # as on a network disk that does not trust root
            os.chown(path, folder.st_uid, folder.st_gid)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
