"""Objects in a bucket."""

import errno
import io
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any, BinaryIO, Self

import pyarrow as pa
from pyarrow.fs import FileInfo, FileSelector, FileSystem, FileType

from propense.log.storage.location import HIDDEN, Kind, Location, StorageError

# Well above the size at which the writer stops replacing a file.
_ONE_GET_BYTES = 128 * 1024 * 1024
_FETCH_ATTEMPTS = 5
_TEXT_BUFFER_BYTES = 4 * 1024 * 1024
_DENIALS = ("ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH")


@dataclass(frozen=True)
class S3Location(Location):
    filesystem: FileSystem = field(compare=False, repr=False)
    endpoint: str
    # BUCKET/KEY
    path: str
    # Saves a request for each file of a folder.
    listed_size: int | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"s3://{self.path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}", listed_size=None)

    @property
    def absolute(self) -> PurePosixPath:
        return PurePosixPath("/", self.path)

    def identity(self) -> Self:
        return self

    def kind(self) -> Kind:
        found = self._info().type
        if found != FileType.NotFound:
            return "file" if found == FileType.File else "folder"
        bucket = replace(self, path=self.path.partition("/")[0])
        try:
            found = bucket._info().type
        except StorageError:
            return "missing"  # Credentials that are confined to a prefix may not ask this.
        if found == FileType.NotFound:
            raise self._failure(f"{self.endpoint} has no bucket named {bucket.path}; create it")
        return "missing"

    def size(self) -> int:
        return (self._info().size or 0) if self.listed_size is None else self.listed_size

    def names(self) -> list[str]:
        return [entry.base_name for entry in self._list(recursive=False)]

    def walk(self) -> Iterator[Self]:
        for entry in self._list(recursive=True):
            below = entry.path.removeprefix(self.path).split("/")
            if entry.is_file and not any(name.startswith(HIDDEN) for name in below):
                yield replace(self, path=entry.path, listed_size=entry.size)

    @contextmanager
    def open_arrow(self) -> Iterator[pa.NativeFile]:
        """Arrow learns the size on opening, then reads ranges of whichever version is there.

        So a small object is fetched in one range, which is whole if the size has not changed.
        """
        for _ in range(_FETCH_ATTEMPTS):
            with self._explaining_failure():
                remote = self.filesystem.open_input_file(self.path)
            with remote:
                size = remote.size()
                if size > _ONE_GET_BYTES:
                    yield remote
                    if self._info().size != size:
                        raise self._failure("it was replaced while being read; try again")
                    return
                with self._explaining_failure():
                    content = remote.read_buffer(size)
            if self._info().size == content.size:
                yield pa.BufferReader(content)
                return
        raise self._failure("it is replaced faster than it can be fetched; try again")

    @contextmanager
    def open_bytes(self) -> Iterator[BinaryIO]:
        with self.open_arrow() as opened:
            raw: Any = opened
            yield io.BufferedReader(raw, _TEXT_BUFFER_BYTES)

    def make_folder(self) -> None:
        """A prefix exists as soon as an object has it."""

    def prepare_folder(self) -> None:
        if self.kind() == "file":
            raise self._failure("it is an object, not a prefix")
        probe = self / "_staging" / f"{secrets.token_hex(8)}.probe"
        probe.write(pa.py_buffer(b"probe"))
        probe.delete()

    def write(self, content: pa.Buffer) -> None:
        with (
            self._explaining_failure(),
            self.filesystem.open_output_stream(self.path, compression=None) as stream,
        ):
            stream.write(content)

    def move_to(self, target: Self) -> None:
        # A copy on the server and a deletion. The copy needs its source, and appears all at once.
        with self._explaining_failure():
            self.filesystem.move(self.path, target.path)

    def delete(self) -> None:
        with self._explaining_failure(), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)

    def _info(self) -> FileInfo:
        with self._explaining_failure():
            return self.filesystem.get_file_info(self.path)

    def _list(self, *, recursive: bool) -> list[FileInfo]:
        selector = FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self._explaining_failure():
            return self.filesystem.get_file_info(selector)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._failure("it does not exist") from None
        except (OSError, pa.ArrowException) as error:
            problem = str(error).strip()
            if "NETWORK_CONNECTION" in problem:
                problem = f"{self.endpoint} does not answer; check the endpoint ({problem})"
            elif any(denial in problem for denial in _DENIALS):
                problem = (
                    f"{self.endpoint} denies access; check AWS_ACCESS_KEY_ID, "
                    f"AWS_SECRET_ACCESS_KEY, AWS_REGION and the bucket's policy ({problem})"
                )
            raise self._failure(problem) from None

    def _failure(self, problem: str) -> StorageError:
        return StorageError(errno.EIO, problem, str(self))
