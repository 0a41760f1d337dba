"""Diagnostics as one JSON object a line, on standard error. No request's content goes into them."""

import json
import logging
import traceback
from datetime import UTC, datetime


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            # asyncio appends the objects involved, on further lines.
            "message": record.getMessage().strip().partition("\n")[0],
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own text may quote what a user sent.
            entry["exception"] = type(error).__name__
            frames = traceback.extract_tb(error.__traceback__)
            entry["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(entry)


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.captureWarnings(True)
