"""Arneb and RabbitMQ on loopback, with guest/guest."""

import base64
import json
import os
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from interop.harness import install
from interop.harness.process import Finished, Process, accepts, free_port, run

RABBITMQ = "rabbitmq-server=4.2.5"
QUICK_SAMPLES = "collect_statistics_interval = 200"
"""For rabbitmq.conf. RabbitMQ's API shows samples, where Arneb's shows what is so now."""

_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Broker(ABC):
    """A broker that keeps its data and its log in `folder`. It runs once started."""

    process: Process

    def __init__(self, folder: Path, port: int | None = None, http_port: int | None = None) -> None:
        self.folder = folder
        self.port = port or free_port()
        self.http_port = http_port or free_port()
        self.amqp_url = f"amqp://guest:guest@127.0.0.1:{self.port}/"
        self.transport_url = f"rabbit://guest:guest@127.0.0.1:{self.port}/"
        self.http_url = f"http://127.0.0.1:{self.http_port}"

    @abstractmethod
    def start(self) -> None:
        """Returns when clients can connect."""

    def api(self, method: str, path: str | Sequence[str], body: object = None) -> Any:
        """Calls the management API as guest. The parts of a path, if it is in parts, are quoted."""
        path = path if isinstance(path, str) else "/".join(quote(part, "") for part in path)
        login = base64.b64encode(b"guest:guest").decode()
        request = urllib.request.Request(
            f"{self.http_url}/api/{path}",
            None if body is None else json.dumps(body).encode(),
            {"authorization": f"Basic {login}", "content-type": "application/json"},
            method=method,
        )
        with _HTTP.open(request, timeout=30) as response:
            return json.loads(response.read() or "null")

    def kill(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()


class Arneb(Broker):
    subcommand = "broker"

    def __init__(
        self, folder: Path, binary: Path, *flags: str | Path, env: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(folder)
        self.binary = binary
        self.flags = flags
        self.env = env
        self.data_dir = folder / "data"

    def start(self) -> None:
        command: list[str | Path] = [self.binary, self.subcommand, "--data-dir", self.data_dir]
        command += ["--listen", f"127.0.0.1:{self.port}", "--http", f"127.0.0.1:{self.http_port}"]
        self.process = Process([*command, *self.flags], self.folder / "log", self.env)
        self.process.wait_until("Arneb", lambda: accepts(self.port) and accepts(self.http_port))

    def stop(self) -> None:
        """Sends SIGTERM, and insists on a clean exit."""
        code = self.process.terminate()
        if code != 0:
            how = "did not stop on SIGTERM" if code is None else f"ended with exit code {code}"
            raise RuntimeError(f"{self.process.output()}\nArneb {how}")

    def restart(self, *flags: str | Path) -> None:
        """Starts again on the same ports and data, with `flags` if any, else the old ones."""
        self.stop()
        self.flags = flags or self.flags
        self.start()


class RabbitMQ(Broker):
    def __init__(
        self,
        folder: Path,
        config: str = "",
        port: int | None = None,
        http_port: int | None = None,
        plugins: Sequence[str] = (),
    ) -> None:
        """`config` is appended to rabbitmq.conf. `plugins` lack their `rabbitmq_`."""
        super().__init__(folder, port, http_port)
        self._config = config
        self._plugins = ", ".join(f"rabbitmq_{name}" for name in ("management", *plugins))
        self._bin = install.conda(RABBITMQ)

    def start(self) -> None:
        (self.folder / "plugins").write_text(f"[{self._plugins}].\n")
        (self.folder / "epmd-port").write_text(str(free_port()))
        (self.folder / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            "management.tcp.ip = 127.0.0.1\n"
            f"management.tcp.port = {self.http_port}\n"
            "distribution.listener.interface = 127.0.0.1\n"
            f"{self._config}\n"
        )
        (log := self.folder / "log").unlink(missing_ok=True)
        # Left to itself, Erlang would start a shared epmd that outlives the node.
        command = ["sh", "-c", "epmd & exec rabbitmq-server"]
        env = self.environment() | {"RABBITMQ_DIST_PORT": str(free_port())}
        self.process = Process(command, log, env)
        started = "Starting broker... completed"
        self.process.wait_until("RabbitMQ", lambda: started in self.process.output())

    def ctl(self, *arguments: str | Path) -> Finished:
        """Runs rabbitmqctl against this node."""
        return run(["rabbitmqctl", *arguments], 60, self.environment())

    def environment(self) -> dict[str, str]:
        """What RabbitMQ's commands need to find this node."""
        return {
            # Only the second folder has rabbitmq-streams.
            "PATH": f"{self._bin}:{self._bin.parent}/lib/rabbitmq/sbin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": (self.folder / "epmd-port").read_text(),
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_LOG_BASE": str(self.folder / "logs"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_PID_FILE": str(self.folder / "pid"),
        }
