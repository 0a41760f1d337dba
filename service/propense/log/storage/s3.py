"""A log in a bucket that speaks S3."""

import errno
import io
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any, BinaryIO, ClassVar, Self
from urllib.parse import parse_qsl, unquote

import pyarrow as pa
from pyarrow import fs

from propense.domain.errors import LogError
from propense.log.storage.local import HIDDEN, Kind

# Well above the size at which the writer stops replacing a file.
_ONE_GET_BYTES = 128 * 1024 * 1024
_FETCH_ATTEMPTS = 5
_TEXT_BUFFER_BYTES = 4 * 1024 * 1024
_DENIALS = ("ACCESS_DENIED", "INVALID_ACCESS_KEY_ID", "SIGNATURE_DOES_NOT_MATCH")
_OPTIONS = ("endpoint_override", "scheme", "region", "tls_ca_file_path")
_CONNECT_TIMEOUT_S = 2
_SILENCE_TIMEOUT_S = 5
_ATTEMPTS = 2
_USE_VARIABLES = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead"


class StorageError(OSError):
    """A remote store failed, which says nothing about the contents of a file."""


@dataclass(frozen=True)
class S3Location:
    """An object or a prefix in a bucket. Failures are StorageError, and `str` has no secret."""

    filesystem: fs.FileSystem = field(compare=False, repr=False)
    endpoint: str
    path: str  # BUCKET/KEY
    # Saves a request for each file of a folder.
    listed_size: int | None = field(default=None, compare=False)
    longest_move_s: ClassVar[float] = _SILENCE_TIMEOUT_S

    def __str__(self) -> str:
        return f"s3://{self.path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}", listed_size=None)

    @property
    def parent(self) -> Self:
        return replace(self, path=str(PurePosixPath(self.path).parent))

    @property
    def absolute(self) -> PurePosixPath:
        return PurePosixPath("/", self.path)

    def identity(self) -> Self:
        return self

    def kind(self) -> Kind:
        found = self._info().type
        if found != fs.FileType.NotFound:
            return "file" if found == fs.FileType.File else "folder"
        bucket = replace(self, path=self.path.partition("/")[0])
        try:
            found = bucket._info().type
        except StorageError:
            return "missing"  # Credentials that are confined to a prefix may not ask this.
        if found == fs.FileType.NotFound:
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
        """Fetches a small object in one range, which is whole if the size has not changed.

        Arrow learns the size on opening, then reads ranges of whichever version is there.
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

    def move_to(self, target: Any) -> None:
        # A copy on the server and a deletion. The copy needs its source, and appears all at once.
        with self._explaining_failure():
            self.filesystem.move(self.path, str(target.path))

    def delete(self) -> None:
        with self._explaining_failure(), suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)

    def delete_if_empty(self) -> None:
        if not self.names():  # Arrow leaves a marker in the place of the last object.
            with self._explaining_failure(), suppress(FileNotFoundError):
                self.filesystem.delete_dir(self.path)

    def _info(self) -> fs.FileInfo:
        with self._explaining_failure():
            return self.filesystem.get_file_info(self.path)

    def _list(self, *, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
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


def parse_s3_uri(uri: str) -> S3Location:
    # Arrow's own parser sets no timeouts, and repeats the URI in its errors.
    address, _, query = uri.partition("://")[2].partition("?")
    bucket, _, prefix = address.partition("/")
    if ":" in bucket or "@" in bucket:
        raise LogError(f"an s3:// URI takes no credentials and no port; {_USE_VARIABLES}")
    if not re.fullmatch(r"[A-Za-z0-9._-]+", bucket):
        raise LogError("an s3:// URI must start with a bucket's name, as in s3://BUCKET/PREFIX")
    options: dict[str, Any] = dict(parse_qsl(query, keep_blank_values=True))
    if unknown := sorted(options.keys() - _OPTIONS):
        raise LogError(f"an s3:// URI has no option {unknown[0]!r}; it takes {', '.join(_OPTIONS)}")
    if options.get("scheme", "https") not in ("http", "https"):
        raise LogError("the option scheme of an s3:// URI must be http or https")

    endpoint = options.pop("endpoint_override", None) or _variable(
        "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
    )
    if endpoint:
        if "@" in endpoint:
            raise LogError(f"the S3 endpoint takes no credentials; {_USE_VARIABLES}")
        scheme, _, host = endpoint.rstrip("/").rpartition("://")
        options |= {"endpoint_override": host, "scheme": options.get("scheme") or scheme or "https"}
        endpoint = f"{options['scheme']}://{host}"
    options["region"] = options.get("region") or _variable("AWS_REGION", "AWS_DEFAULT_REGION")
    # A small object then takes one PUT, not a multipart upload.
    options["allow_delayed_open"] = True
    try:
        filesystem = fs.S3FileSystem(
            **options,
            connect_timeout=_CONNECT_TIMEOUT_S,
            request_timeout=_SILENCE_TIMEOUT_S,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=_ATTEMPTS),
        )
    except ImportError:
        raise LogError("this pyarrow was built without S3; install the one from PyPI") from None
    except (OSError, pa.ArrowException) as error:
        raise LogError(f"cannot connect to s3://{bucket}: {error}") from None
    path = "/".join([bucket, *filter(None, unquote(prefix).split("/"))])
    return S3Location(filesystem, endpoint or "Amazon S3", path)


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)
