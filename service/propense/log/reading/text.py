"""A UTF-8 file, gzipped or not, as numbered blocks of whole lines."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from propense.domain.errors import LogError
from propense.log.reading.files import LogFile

MAX_LINE_CHARACTERS = 16_000_000
BLOCK_CHARACTERS = 2_000_000

_NOT_UTF_8 = 'is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as "CSV UTF-8")'


class Lines:
    """Every line that it gives ends in "\\n", whatever the file has."""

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

    def block(self) -> str:
        """The next lines, about BLOCK_CHARACTERS in all, or "" at the end."""
        return self._complete(self._text.read(BLOCK_CHARACTERS))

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
