"""The files beside an experiment's log that say which values were late, refused or clipped.

Such values are in no row, or not in full, and many come after their decision has been logged.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import msgspec
import pyarrow as pa

from propense.domain.errors import LogError
from propense.domain.losses import LostValues
from propense.log.read.files import LogFile
from propense.log.storage.local import LocalLocation
from propense.log.storage.locations import Location
from propense.log.write.staging import Staging

_PREFIX = "_lost-"  # Parquet tools skip names that start with an underscore.


def write_losses(
    logs: Location, experiment: str, series: str, born: int, losses: Sequence[LostValues]
) -> None:
    """Replaces the file for one life of an experiment, which began at the version `born`."""
    final = logs / f"experiment={experiment}" / f"{_PREFIX}{series}-{born}.json"
    content = pa.py_buffer(msgspec.json.encode([one._asdict() for one in losses]))
    Staging(logs, experiment).stage(content, final, None).publish()


def read_losses(files: Iterable[LogFile]) -> list[LostValues]:
    """The losses of the experiments and series that the archiver wrote these files for."""
    series_in: dict[Location, set[str]] = {}
    for file in files:
        path = file.path.absolute
        if path.name.startswith("part-") and path.parent.name.startswith("date="):
            series_in.setdefault(_experiment_folder(file.path), set()).add(path.name.split("-")[1])
    return [
        loss
        for folder, series in series_in.items()
        for name in folder.names()
        if name.startswith(tuple(f"{_PREFIX}{one}-" for one in series))
        for loss in _read(folder / name)
    ]


def _experiment_folder(file: Location) -> Location:
    if isinstance(file, LocalLocation):
        return LocalLocation(file.absolute.parents[1])
    return replace(file, path=str(PurePosixPath(file.path).parents[1]), listed_size=None)


def _read(file: Location) -> list[LostValues]:
    try:
        with file.open_bytes() as opened:
            entries = msgspec.json.decode(opened.read(), type=list[dict[str, object]])
        return [
            msgspec.convert([one[name] for name in LostValues._fields], LostValues)
            for one in entries
        ]
    except (OSError, KeyError, msgspec.MsgspecError) as error:
        raise LogError(f"{file} cannot be read ({error}); copy it again, or delete it") from None
