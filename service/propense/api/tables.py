"""Has another process read an uploaded table, since a worker must neither stall nor load Arrow."""

import asyncio
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from pydantic_core import to_json

from propense.domain.errors import RequestError, TooLargeError, UnavailableError

_PATIENCE_S = 120
_COMMAND = sys.executable, "-P", "-m", "propense.processes.item_reader"


class TableReader:
    """Reads one table at a time."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def read(
        self, chunks: AsyncIterator[bytes], file_name: str, id_column: str, tags: Sequence[str]
    ) -> bytes:
        """What processes/item_reader.py prints."""
        if self._turn.locked():
            raise UnavailableError("another table is being read; try again in a moment")
        plain_name = re.sub(r"[^\w. -]", "_", file_name)[-60:].lstrip("._ ") or "table"
        async with self._turn:
            with tempfile.TemporaryDirectory(prefix="propense-table-") as folder:
                content = b"".join([chunk async for chunk in chunks])
                await asyncio.to_thread((Path(folder) / plain_name).write_bytes, content)
                return await _read_in(folder, to_json([plain_name, id_column, tags]))


async def _read_in(folder: str, arguments: bytes) -> bytes:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *_COMMAND, cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        lines, complaint = await asyncio.wait_for(process.communicate(arguments), _PATIENCE_S)
    except TimeoutError:
        process.kill()
        raise TooLargeError("file: it takes too long here; use `propense catalogue load`") from None
    if process.returncode:
        cause = complaint.decode().strip().rpartition("\n")[2] or "it could not be read"
        raise RequestError(f"file: {cause}")
    return lines
