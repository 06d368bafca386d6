"""Small hosts that have Arneb installed under RabbitMQ's names.

Each has its own name, address, /etc, /var/lib, /var/log and /run. The story itself runs at
`OUTSIDE`, which to a broker is a remote machine.
"""

import base64
import ctypes
import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from pika.exceptions import AMQPError

from interop.deployers.client import GUEST, Account, Client
from interop.deployers.steps import same, until

T = TypeVar("T")

OUTSIDE = "10.77.0.1"
COOKIE = "ONESECRETFORTHEWHOLECLUSTER"
UNAVAILABLE = 69
"""The exit status when the node cannot be reached."""

_TOOLS = ["server", "diagnostics", "plugins", "upgrade", "queues", "streams"]
_FROM_ETC = ["passwd", "group", "ld.so.cache", "services", "protocols", "alternatives"]
_CLONE_NEWNET = 0x40000000
_NOT_UNDERSTOOD = (64, 126, 127)


def system(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


class Network:
    """A switch, and the hosts on it."""

    def __init__(self, folder: Path, binary: Path) -> None:
        self.folder, self.commands = folder, folder / "bin"
        self.hosts: list[Host] = []
        self.commands.mkdir()
        for name in ["arneb", "rabbitmqctl", *(f"rabbitmq-{tool}" for tool in _TOOLS)]:
            (self.commands / name).symlink_to(binary)
        system("ip", "link", "set", "lo", "up")
        # A bridge with no hardware address of its own changes it as ports are added.
        system("ip", "link", "add", "hub", "address", "02:00:00:00:00:01", "up", "type", "bridge")
        system("ip", "address", "add", f"{OUTSIDE}/24", "dev", "hub")

    def host(self, name: str, **env: str) -> "Host":
        self.hosts.append(Host(self, name, env))
        table = "".join(f"{host.ip} {host.name}\n" for host in self.hosts)
        for host in self.hosts:
            host.write("/etc/hosts", f"127.0.0.1 localhost\n{table}")
        return self.hosts[-1]


class Host:
    server: subprocess.Popen[bytes]

    def __init__(self, network: Network, name: str, env: dict[str, str]) -> None:
        number = len(network.hosts) + 1
        self.name, self.node, self.root = name, f"rabbit@{name}", network.folder / name
        self.ip, self.account = f"{OUTSIDE}{number}", GUEST
        path = f"{network.commands}:/usr/sbin:/usr/bin:/sbin:/bin"
        self.env = {"PATH": path, "HOME": "/var/lib/rabbitmq", **env}
        for folder in "etc/rabbitmq", "var/lib/rabbitmq", "var/log/rabbitmq", "run":
            (self.root / folder).mkdir(parents=True)
        copied = filter(Path.exists, (Path("/etc", file) for file in _FROM_ETC))
        system("cp", "-RH", "--parents", *copied, self.root)
        self.write("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")

        steps = [f"hostname {name}", "ip link set lo up"]
        steps += [f"mount -n --bind {it} /{it}" for it in ("run", "var/log", "var/lib", "etc")]
        script = "; ".join([*steps, "echo ready", "exec sleep infinity"])
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", script]
        holder = subprocess.Popen(command, cwd=self.root, stdout=subprocess.PIPE)
        assert holder.stdout and holder.stdout.readline() == b"ready\n", "cannot make a host"
        self._holder = holder.pid
        peer = ["peer", "name", "eth0", "netns", holder.pid]
        system("ip", "link", "add", f"host{number}", "type", "veth", *peer)
        system("ip", "link", "set", f"host{number}", "master", "hub", "up")
        self.sh(f"ip address add {self.ip}/24 dev eth0 && ip link set eth0 up")

    def file(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    def write(self, path: str, content: object, mode: int = 0o644) -> None:
        """Whatever is not text is written as JSON."""
        file = self.file(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        file.chmod(mode)

    def configure(
        self, conf: str = "", plugins: list[str] | None = None, cookie: str | None = None
    ) -> None:
        lines = (line.strip() + "\n" for line in conf.splitlines())
        self.write("/etc/rabbitmq/rabbitmq.conf", "".join(lines))
        if plugins:
            names = ", ".join(f"rabbitmq_{plugin}" for plugin in plugins)
            self.write("/etc/rabbitmq/enabled_plugins", f"[{names}].\n")
        if cookie:
            self.write("/var/lib/rabbitmq/.erlang.cookie", cookie + "\n", 0o400)

    def systemd_socket(self, name: str) -> socket.socket:
        self.file(f"/run/systemd/{name}").parent.mkdir(parents=True, exist_ok=True)
        receiver = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        receiver.bind(f"/proc/{self._holder}/root/run/systemd/{name}")
        return receiver

    def _command(self, line: str) -> list[str]:
        enter = ["nsenter", "-t", str(self._holder), "--net", "--uts", "--mount"]
        return [*enter, "bash", "-o", "pipefail", "-c", f"cd; {line}"]

    def attempt(self, line: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self._command(line), env=self.env, input="", capture_output=True, text=True, timeout=150
        )

    def sh(self, line: str, status: int = 0) -> str:
        """The output of a shell line that must end with `status`."""
        done = self.attempt(line)
        same(done.returncode, status, f"`{line}` on {self.name} ({done.stderr or done.stdout})")
        return done.stdout

    def fails(self, line: str) -> subprocess.CompletedProcess[str]:
        """The line must fail, and for a better reason than that it was not understood."""
        done = self.attempt(line)
        assert done.returncode not in (0, *_NOT_UNDERSTOOD), f"on {self.name}: {done}"
        return done

    def json(self, line: str) -> Any:
        return json.loads(self.sh(f"{line} --formatter json"))

    def launch(self, line: str = "rabbitmq-server") -> None:
        """Runs the server in the foreground, as a unit or a container does."""
        with self.file("stdout").open("wb") as out, self.file("stderr").open("wb") as errors:
            self.server = subprocess.Popen(
                self._command(f"exec {line}"),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                start_new_session=True,
            )

    def alive(self) -> None:
        output = self.file("stdout").read_text() + self.file("stderr").read_text()
        assert self.server.poll() is None, f"the server on {self.name} has ended: {output}"

    def ready(self, *ports: int) -> None:
        def is_decided() -> bool:
            return self.server.poll() is not None or all(map(self.listens, ports or [5672]))

        until(is_decided, f"{self.name} does not listen", 120)
        self.alive()

    def start(self, *ports: int) -> None:
        self.launch()
        self.ready(*ports)

    def ended(self, seconds: float = 60) -> int:
        return self.server.wait(seconds)

    def stop(self) -> int:
        """Sends SIGTERM to the one process, as a container engine does."""
        self.server.terminate()
        return self.ended()

    def kill(self) -> None:
        os.killpg(self.server.pid, signal.SIGKILL)
        self.ended()

    def inside(self, function: Callable[[], T]) -> T:
        """Calls `function` on this host's network, where 127.0.0.1 is the host itself."""

        def enter() -> T:
            with open(f"/proc/{self._holder}/ns/net") as network:
                if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), "setns")
            return function()

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(enter).result()

    def listens(self, port: int, address: str | None = None) -> bool:
        with suppress(OSError), socket.create_connection((address or self.ip, port), 2):
            return True
        return False

    def get(
        self,
        path: str,
        account: Account | None = None,
        port: int = 15672,
        tls: ssl.SSLContext | None = None,
    ) -> tuple[int, str]:
        login = account and base64.b64encode(":".join(account).encode()).decode()
        client = (
            http.client.HTTPSConnection(self.ip, port, timeout=30, context=tls)
            if tls
            else http.client.HTTPConnection(self.ip, port, timeout=30)
        )
        with closing(client):
            client.request(
                "GET", path, headers={"authorization": f"Basic {login}"} if login else {}
            )
            reply = client.getresponse()
            return reply.status, reply.read().decode()

    def api(self, path: str, account: Account | None = None, **options: Any) -> Any:
        status, text = self.get(f"/api/{path}", account or self.account, **options)
        same(status, 200, f"/api/{path} on {self.name} ({text})")
        return json.loads(text)

    def client(self, account: Account | None = None, vhost: str = "/", **options: Any) -> Client:
        return Client(options.pop("address", self.ip), account or self.account, vhost, **options)

    def admits(self, account: Account | None = None, vhost: str = "/", **options: Any) -> bool:
        with suppress(AMQPError), self.client(account, vhost, **options):
            return True
        self.alive()
        return False

    def users(self) -> dict[str, list[str]]:
        return {row["user"]: row["tags"] for row in self.json("rabbitmqctl list_users")}

    def running(self) -> list[str]:
        return sorted(self.json("rabbitmqctl cluster_status")["running_nodes"])

    def add_account(self, tags: str = "") -> None:
        user, password = self.account
        self.sh(f"rabbitmqctl add_user {user} {password}")
        self.sh(f"rabbitmqctl set_permissions {user} '.*' '.*' '.*'")
        self.sh(f"rabbitmqctl set_user_tags {user} {tags}")


def round_trip(
    sender: Host, receiver: Host, queue: str, kind: str = "classic", **options: Any
) -> None:
    with sender.client(**options) as one, receiver.client(**options) as other:
        one.queue(queue, kind)
        one.send(queue, "hello")
        same(other.bodies(queue), ["hello"], f"read from {queue}")
