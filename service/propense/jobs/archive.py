"""The folder that the archiver writes, and how it puts a file there."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from propense.domain import limits
from propense.domain.units import AS_THEY_ARE, Pseudonyms
from propense.jobs.moved_rows import MovedDecisions
from propense.log.open_files import OpenFiles
from propense.log.storage.locations import Location
from propense.log.write.fingerprints import keep_fingerprints
from propense.log.write.staging import ReplacedError, StagedFile
from propense.log.write.writer import LogWriter
from propense.store.erasure.fingerprints import read_fingerprints
from propense.store.erasure.moved import Requests
from propense.store.redis.link import Link


@dataclass(frozen=True)
class Archive:
    """Where the log is, and what is to be kept there."""

    logs: Location
    pseudonyms: Pseudonyms = AS_THEY_ARE
    retain_days: int | None = None
    move_after_s: float = limits.MOVE_AFTER_S

    def with_pseudonyms(self, table: pa.Table) -> pa.Table:
        if not self.pseudonyms.secret:
            return table
        stored: Any = table["unit"].to_pylist()
        units = pa.array([unit and self.pseudonyms.of(unit) for unit in stored], pa.string())
        return table.set_column(table.schema.get_field_index("unit"), "unit", units)

    async def publish(
        self, link: Link, files: Iterable[StagedFile], renew: Callable[[], Awaitable[object]]
    ) -> None:
        """Raises ReplacedError if the lease that `renew` extends has been taken."""
        if not await renew():  # A successor may have freed what was being read.
            raise ReplacedError("the lease has been taken")
        # Workers may have been given a new secret since this archiver started.
        keep_fingerprints(self.logs, await read_fingerprints(link) | self.pseudonyms.fingerprints)
        for file in files:
            # Staged before this check, the file is swept by whoever claims after it.
            with file.deleted_on_failure():
                if not await renew():
                    raise ReplacedError("the lease has been taken")
            file.publish()

    async def moved_decisions(self, link: Link, name: str, series: str) -> MovedDecisions:
        """Call it after claiming the experiment, since a later erasure takes the lease away."""
        requests = await Requests.read(link, name)
        erased = {id for unit in requests.entries for id in self.pseudonyms.spellings(unit)}
        files, log = OpenFiles(self.logs, name, series), LogWriter(self.logs, name, series)
        return MovedDecisions(files, log, erased)
