"""A Redis of our own under the data folder, for users who have not brought one."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote

from propense.domain.errors import SetupError, explaining

_MAX_SOCKET_PATH = 100
_LEFTOVER_GRACE_S = 20
_LEAST_MEMORY = 4 * 2**20
# Under cgroup v2 and v1.
_LIMIT_FILES = {
    "": "sys/fs/cgroup{}/memory.max",
    "memory": "sys/fs/cgroup/memory{}/memory.limit_in_bytes",
}

_NOT_INSTALLED = """neither redis-server nor valkey-server is on PATH. Install one (7.0 or later):
  Debian, Ubuntu:  sudo apt-get install redis-server
  macOS:           brew install redis
  conda:           conda install -c conda-forge redis-server
or point --redis-url at a server that is already running."""


class PrivateServer:
    """A Redis server that keeps its data in `folder`, and listens only on a unix socket."""

    def __init__(
        self, program: str, folder: Path, socket_path: Path, lock: IO[str], max_memory: int
    ) -> None:
        self._max_memory = max_memory
        self._program = program
        self._folder = folder
        self._socket_path = socket_path
        self._lock = lock
        self.url = f"unix://{quote(str(socket_path))}"

    def start(self) -> "subprocess.Popen[bytes]":
        settings = {
            "port": "0",
            "unixsocket": str(self._socket_path),
            "unixsocketperm": "600",
            "appendonly": "yes",
            "appendfsync": "always",
            "save": "",
            "maxmemory": str(self._max_memory),
            "maxmemory-policy": "noeviction",
        }
        # A rewrite that was killed leaves its file, which no erasure would reach.
        for unfinished in self._folder.glob("temp-*"):
            unfinished.unlink()
        arguments = [part for name, value in settings.items() for part in (f"--{name}", value)]
        with (self._folder / "server.log").open("ab") as log:
            # The server inherits the lock and so holds it for as long as it lives. In its own
            # session it outlasts a Ctrl-C until the workers have finished with it.
            process = subprocess.Popen(
                [self._program, *arguments],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[self._lock.fileno()],
                start_new_session=True,
            )
        Path(self._lock.name).write_text(str(process.pid))
        return process

    def is_ready(self) -> bool:
        """Whether it answers, which it does once it has loaded its data."""
        with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(1)
            connection.connect(str(self._socket_path))
            connection.sendall(b"PING\r\n")
            return connection.recv(16).startswith(b"+PONG")
        return False

    def failure(self) -> SetupError:
        log = self._folder / "server.log"
        last_lines = "\n".join(log.read_text(errors="replace").splitlines()[-5:])
        return SetupError(f"{self._program} stopped as it started. {log} ends:\n{last_lines}")


@contextmanager
def private_server(data_dir: Path, max_memory: int | None) -> Iterator[PrivateServer]:
    """Takes sole charge of `data_dir`. The server is yet to be started."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    if program is None:
        raise SetupError(_NOT_INSTALLED)
    if max_memory is None:
        max_memory = _machines_memory() // 2  # The rest is for Redis's rewrites and the workers.
    if max_memory < _LEAST_MEMORY:
        raise SetupError("--max-memory: give at least 4mb, with its unit, as in 512mb or 4gb")
    folder = data_dir.resolve() / "redis"
    with ExitStack() as stack:
        with explaining(f"--data-dir: cannot use {data_dir}"):
            data_dir.mkdir(mode=0o750, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            service_lock = stack.enter_context((folder / "serve.lock").open("a"))
            server_lock = stack.enter_context((folder / "server.pid").open("a"))
        if not _try_lock(service_lock):
            raise SetupError(
                f"another `propense serve` is using {data_dir}; stop it, or give this one "
                "its own --data-dir"
            )
        _stop_leftover(server_lock)
        socket_path = folder / "redis.sock"
        if len(os.fsencode(socket_path)) > _MAX_SOCKET_PATH:
            short = stack.enter_context(tempfile.TemporaryDirectory(prefix="propense-", dir="/tmp"))
            socket_path = Path(short) / "redis.sock"
        yield PrivateServer(
            str(Path(program).absolute()), folder, socket_path, server_lock, max_memory
        )


def _machines_memory(root: Path = Path("/")) -> int:
    """The bytes that this machine has, or the lowest limit of the control groups around us."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(FileNotFoundError):  # as on macOS
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if pattern := _LIMIT_FILES.get(controllers):
                for each in (Path(group), *Path(group).parents):
                    with suppress(OSError, ValueError):  # It has no limit, or is out of sight.
                        limits.append(int((root / pattern.format(each)).read_text()))
    return min(limits)


def _try_lock(file: IO[str]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _stop_leftover(lock: IO[str]) -> None:
    """Ends a server that outlived a killed service.

    It still holds the lock, so the stored process id cannot have been reused.
    """
    for stop_signal in (signal.SIGTERM, signal.SIGKILL):
        if _try_lock(lock):
            return
        with suppress(ValueError, ProcessLookupError):
            os.killpg(int(Path(lock.name).read_text()), stop_signal)
        give_up = time.monotonic() + _LEFTOVER_GRACE_S
        while not _try_lock(lock) and time.monotonic() < give_up:
            time.sleep(0.05)
    if not _try_lock(lock):
        raise SetupError(f"a Redis server from an earlier run still holds {lock.name}; stop it")
