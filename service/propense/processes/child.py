"""How the supervisor starts a Python process, and what that process does first."""

import asyncio
import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from propense.processes.json_logging import configure_logging


def spawn(
    module: str,
    settings: Mapping[str, object],
    environment: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
) -> "subprocess.Popen[bytes]":
    """Starts a child. Its settings go by pipe, as `ps` must not show a password among them."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "propense.processes.start", f"propense.processes.{module}"],
        stdin=subprocess.PIPE,
        env={**os.environ, **(environment or {})},
        pass_fds=pass_fds,
        process_group=0,
        bufsize=0,
    )
    assert process.stdin is not None
    process.stdin.write(json.dumps(settings, default=str).encode() + b"\n")
    return process


def settings_from_supervisor() -> dict[str, Any]:
    """Reads a child's settings, and makes it stop when the supervisor dies, however it dies."""
    gc.freeze()
    gc.enable()
    configure_logging()
    atexit.register(gc.freeze)  # so that stopping does not wait for a last collection
    settings: dict[str, Any] = json.loads(sys.stdin.buffer.readline())

    def stop_when_pipe_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_when_pipe_closes, daemon=True).start()
    return settings


def stop_event() -> asyncio.Event:
    """An event that SIGTERM or Ctrl-C sets."""
    stop = asyncio.Event()
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop_signal, stop.set)
    return stop
