"""Child processes. Each leads its own process group, so that its workers end with it."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interop.harness.install import REPOSITORY, SetupError

Command = Sequence[str | Path]

_lock = threading.Lock()
_running: set["Process"] = set()
_port_holders: list[socket.socket] = []


class Process:
    """A running program whose output is appended to `log`. It can import `interop`."""

    def __init__(
        self,
        command: Command,
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.log = log
        ours = {"PYTHONPATH": str(REPOSITORY), "no_proxy": "*", "NO_PROXY": "*"}
        with _lock, log.open("ab") as output:
            self._child = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, **ours, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            _running.add(self)
        self.pid = self._child.pid

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait(self, seconds: float) -> int | None:
        """Returns the exit code, or None if it still runs after so long."""
        with suppress(subprocess.TimeoutExpired):
            return self._child.wait(seconds)
        return None

    def wait_until(self, what: str, ready: Callable[[], bool], seconds: float = 120) -> None:
        deadline = time.monotonic() + seconds
        while not ready():
            if (code := self.wait(0.02)) is not None:
                raise SetupError(f"{self.output()}\nexit code {code} while waiting for {what}")
            if time.monotonic() > deadline:
                raise SetupError(f"{self.output()}\nwaited {seconds} s for {what}")

    def terminate(self, seconds: float = 30) -> int | None:
        """Sends SIGTERM. Returns the exit code, or None if it had to be killed."""
        self._child.terminate()
        code = self.wait(seconds)
        self.kill()
        return code

    def kill(self) -> None:
        with _lock:
            if self in _running:
                _running.remove(self)
                self._kill_group()
        self._child.wait()

    def _kill_group(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)


@dataclass(frozen=True)
class Finished:
    code: int | None
    """None if the time ran out."""
    output: str


def run(
    command: Command, seconds: float, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Finished:
    """Runs a program to its end, or for so long."""
    with tempfile.NamedTemporaryFile() as log:
        process = Process(command, Path(log.name), env, cwd)
        code = process.wait(seconds)
        process.kill()
        late = f"\nno result in {seconds} s" if code is None else ""
        return Finished(code, process.output() + late)


def kill_all() -> None:
    """Kills every child and lets no more start. The caller must exit."""
    _lock.acquire()
    for process in _running:
        process._kill_group()


def run_script(main: Callable[[], int | None]) -> None:
    """Exits with what `main` returns. As Ctrl-C does, SIGTERM unwinds it and so stops its peers."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("interrupted")
    except (OSError, SetupError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))


def free_port() -> int:
    """The port stays bound, or an outgoing connection could take it while its server restarts.

    A server that sets SO_REUSEADDR, as all here do, can still listen on it.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _port_holders.append(holder)
    port: int = holder.getsockname()[1]
    return port


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
