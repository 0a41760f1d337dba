"""Puts a file of the log in place all at once, without undoing what another process has written.

An archiver and an eraser may replace the same file, and share nothing but the folder. Each stages
its version, deletes the other's, and then checks that the file is still the one that it read. A
version that has been deleted cannot be published, so of two that overlap at most one succeeds.
"""

import errno
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from propense.log.storage.locations import Location

FOLDER = "_staging"  # Parquet tools skip names that start with an underscore.


class ReplacedError(OSError):
    """Another process replaced a file after it was read. Nothing is lost by reading it again."""


class Staging:
    """The folder in which one experiment's files wait to be published."""

    def __init__(self, logs: Location, experiment: str) -> None:
        self.folder = logs / FOLDER / experiment

    def discard(self, prefix: str = "", but: str = "") -> bool:
        """Deletes staged files, and says whether there were any. Their writers cannot publish."""
        names = [name for name in self.folder.names() if name.startswith(prefix) and name != but]
        for name in names:
            (self.folder / name).delete()
        return bool(names)

    def stage(
        self, content: pa.Buffer, final: Location, replaces: pq.FileMetaData | None
    ) -> "StagedFile":
        """Syncs a new file, or a new version of the one that had the footer `replaces`."""
        prefix = ".".join(final.absolute.parts[-2:])
        file = StagedFile(self, prefix, f"{prefix}.{secrets.token_hex(8)}.tmp", final, replaces)
        with file.deleted_on_failure():
            try:
                file.staged.write(content)
            except FileNotFoundError:
                raise ReplacedError(errno.EAGAIN, f"{final} has another writer") from None
        return file


@dataclass(frozen=True)
class StagedFile:
    """A file that has been written in full, and that `publish` moves into the log."""

    staging: Staging
    prefix: str  # of the names of all versions of the same file
    name: str
    final: Location
    replaces: pq.FileMetaData | None

    @property
    def staged(self) -> Location:
        return self.staging.folder / self.name

    def publish(self) -> None:
        """Moves the file into place. Raises ReplacedError if another writer got there first."""
        with self.deleted_on_failure():
            if self.replaces is not None:
                if self.staging.discard(self.prefix, but=self.name):
                    time.sleep(self.final.longest_move_s)
                with self.final.open_arrow() as opened:
                    if not pq.read_metadata(opened).equals(self.replaces):
                        raise ReplacedError(errno.EAGAIN, f"{self.final} was replaced meanwhile")
            try:
                self.staged.move_to(self.final)
            except OSError:
                if self.staged.kind() == "missing":
                    raise ReplacedError(errno.EAGAIN, f"{self.final} has another writer") from None
                raise

    @contextmanager
    def deleted_on_failure(self) -> Iterator[None]:
        """Deletes the staged file after an error. On a full disk, Redis may need its space."""
        try:
            yield
        except Exception:
            with suppress(OSError):
                self.staged.delete()
            raise
