"""Reads a text file of a log as numbered lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from propense.domain.errors import LogError
from propense.log.read.files import LogFile

MAX_LINE_CHARACTERS = 16_000_000
BLOCK_CHARACTERS = 2_000_000
_HEAD_CHARACTERS = 200_000
_NOT_UTF_8 = 'is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as "CSV UTF-8")'


class Lines:
    """A text file as numbered lines, each ending in "\\n" whatever the file has."""

    def __init__(self, file: LogFile, raw: BinaryIO, text: io.TextIOWrapper) -> None:
        self.source = str(file.path)
        self.lines_read = 0
        self._size = file.size
        self._raw = raw
        self._text = text

    @property
    def done(self) -> float:
        return min(self._raw.tell() / self._size, 1.0) if self._size else 0.0

    def line(self) -> str:
        """The next line, or "" at the end."""
        return self._complete("")

    def blocks(self) -> Iterator[tuple[int, str]]:
        """The rest, in whole lines of about BLOCK_CHARACTERS, with each first line's number."""
        while start := self._text.read(BLOCK_CHARACTERS):
            yield self.lines_read + 1, self._complete(start)

    def numbered(self) -> Iterator[tuple[int, str]]:
        """The rest, line by line."""
        for first, block in self.blocks():
            yield from enumerate(block.split("\n")[:-1], first)

    def head(self) -> str:
        return self._text.read(_HEAD_CHARACTERS)

    def _complete(self, start: str) -> str:
        room = MAX_LINE_CHARACTERS - (len(start) - start.rfind("\n") - 1)
        rest = self._text.readline(room + 1)
        text = start + rest
        if "\0" in text:
            raise LogError(f"{self.source} has NUL bytes, so it {_NOT_UTF_8}")
        if len(rest.removesuffix("\n")) > room:
            number = self.lines_read + start.count("\n") + 1
            raise LogError(
                f"{self.source}, line {number} is longer than {MAX_LINE_CHARACTERS:,} characters; "
                "expected one decision on each line"
            )
        if text and not text.endswith("\n"):
            text += "\n"
        self.lines_read += text.count("\n")
        return text


@contextmanager
def open_lines(file: LogFile) -> Iterator[Lines]:
    """Opens a UTF-8 file, gzipped or not."""
    try:
        with (
            file.path.open_bytes() as raw,
            io.TextIOWrapper(
                gzip.GzipFile(fileobj=raw) if file.compressed else raw, encoding="utf-8-sig"
            ) as text,
        ):
            yield Lines(file, raw, text)
    except UnicodeDecodeError:
        raise LogError(f"{file.path} {_NOT_UTF_8}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise LogError(
            f"{file.path} is cut short, damaged or not gzip ({error}); copy or export it again"
        ) from None
    except OSError as error:
        raise LogError(f"{file.path} cannot be read: {error.strerror or error}") from None


def head_of(file: LogFile) -> str:
    """The start of a file, or "" if it is not text. Whatever reads it next then says why."""
    with suppress(LogError), open_lines(file) as lines:
        return lines.head()
    return ""
