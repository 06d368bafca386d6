"""Starts a peer, in Rust or in Python, and drives it with lines of JSON over a Unix socket.

A command has an `id` and a `verb`, and is answered with its `id` and `result` or `raised`. Commands
run side by side. The peer also reports what its handlers do, in lines that have an `event`.
The peers are `peer.py` and `crates/rpc/rpc/examples/interop-peer.rs`.

| verb       | takes                                                                             |
|------------|-----------------------------------------------------------------------------------|
| call, cast | topic, server, fanout, version, namespace, method, args, context, timeout, monitor |
| serve      | topic, server, concurrency; in Rust also ack_deadline                             |
| notify     | topic, priority, method (the event type), args (the payload), context, bare       |
| listen     | topic, pool, batch, requeue_first                                                 |
| stop       | in Python the topic of the server to stop; the Rust peer stops all its servers    |

Python's call and cast also take a scheme, to use another driver than the peer's own.
"""

import functools
import itertools
import json
import socket
import subprocess
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from interop.driver import wheel
from interop.harness import install
from interop.harness.process import Process
from interop.harness.suite import Context
from interop.oslo.suite import oslo_python

Message = dict[str, Any]

MODES = {
    "default": "",
    "kolla": "rabbit_quorum_queue=1&rabbit_transient_quorum_queue=1&rabbit_stream_fanout=1"
    "&rabbit_qos_prefetch_count=50&use_queue_manager=1&hostname=interop",
}
_WAIT_SECONDS = 60


@functools.cache
def _examples() -> dict[str, Path]:
    # With --workspace the features, and so the build, are those of `cargo test --workspace`.
    command = ["cargo", "build", "--workspace", "--examples", "--message-format=json"]
    built = subprocess.run(command, cwd=install.REPOSITORY, capture_output=True, text=True)
    if built.returncode:
        raise install.SetupError(f"{built.stderr}\nfailed: {' '.join(command)}")
    artifacts = (json.loads(line) for line in built.stdout.splitlines())
    return {a["target"]["name"]: Path(a["executable"]) for a in artifacts if a.get("executable")}


def example(name: str) -> Path:
    """Returns one of the workspace's example programs, built."""
    return _examples()[name]


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Raised(Exception):
    """A command failed in the peer."""

    def __init__(self, type: str, text: str) -> None:
        super().__init__(f"{type}: {text}")
        self.type = type
        self.text = text


class Peer:
    def __init__(
        self,
        command: Sequence[str | Path],
        folder: Path,
        *arguments: str,
        env: dict[str, str] | None = None,
    ) -> None:
        self._lines: list[Message] = []
        self._arrived = threading.Condition()
        self._ids = itertools.count()
        self._sending = threading.Lock()
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(folder / "socket"))
            listener.listen()
            listener.settimeout(_WAIT_SECONDS)
            self.process = Process([*command, folder / "socket", *arguments], folder / "log", env)
            try:
                self._connection, _ = listener.accept()
            except TimeoutError:
                self.process.kill()
                raise install.SetupError(f"{self.process.output()}\nno peer started") from None
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with suppress(ConnectionResetError):
            for line in self._connection.makefile(encoding="utf-8"):
                with self._arrived:
                    self._lines.append(json.loads(line))
                    self._arrived.notify_all()

    def kill(self) -> None:
        """kill -9. Afterwards `events` is complete."""
        self.process.kill()
        self._reader.join()
        self._connection.close()

    def begin(self, verb: str, **command: Any) -> Callable[[], Any]:
        """Sends a command, and returns a function that waits for its result."""
        number = next(self._ids)
        command = {"id": number, "verb": verb, "args": {}, "context": {}} | command
        with self._sending:
            self._connection.sendall(json.dumps(command).encode() + b"\n")

        def result() -> Any:
            [answer] = self.events(1, id=number)
            if "raised" in answer:
                raise Raised(**answer["raised"])
            return answer["result"]

        return result

    def do(self, verb: str, **command: Any) -> Any:
        return self.begin(verb, **command)()

    def call(self, topic: str, method: str, args: Message | None = None, **rest: Any) -> Any:
        return self.do("call", topic=topic, method=method, args=args or {}, **rest)

    def cast_work(self, topic: str, name: str, seconds: float = 0, **rest: Any) -> None:
        self.do("cast", topic=topic, method="work", args={"name": name, "seconds": seconds}, **rest)

    def serve(self, topic: str | None = None, server: str = "a", **rest: Any) -> str:
        """Returns the topic, which is a new one unless given."""
        topic = topic or unique("topic")
        self.do("serve", topic=topic, server=server, **rest)
        return topic

    def events(self, at_least: int = 0, **wanted: Any) -> list[Message]:
        """Returns the lines that have these keys and values, once there are so many."""

        def matching() -> list[Message]:
            return [line for line in self._lines if wanted.items() <= line.items()]

        with self._arrived:
            if not self._arrived.wait_for(lambda: len(matching()) >= at_least, _WAIT_SECONDS):
                log = self.process.output()[-2000:]
                raise TimeoutError(f"{log}\nwaited for {at_least} of {wanted}, got {matching()}")
            return matching()


@dataclass(frozen=True)
class Cloud:
    """Where peers meet: a broker, a mode, and an exchange that no other mode uses."""

    context: Context
    base_url: str
    options: str
    exchange: str
    cleanup: ExitStack

    def url(self) -> str:
        return f"{self.base_url}?{self.options}"

    def with_options(self, options: str) -> "Cloud":
        return replace(self, options=f"{self.options}&{options}")

    def rust(self, name: str | None = None) -> Peer:
        return self._start([example("interop-peer")], name or unique("rust"))

    def python(self, name: str | None = None) -> Peer:
        command: list[str | Path] = [oslo_python(), "-W", "ignore", "-m", "interop.rpc.peer"]
        return self._start(command, name or unique("python"))

    def driver(self, concurrency: str = "threads", name: str | None = None) -> Peer:
        """Starts Python on the driver `arneb`, under `threads` or `eventlet`."""
        command: list[str | Path] = [oslo_python(), "-W", "ignore", "-m", "interop.driver.peer"]
        cloud = replace(self, base_url=self.base_url.replace("rabbit", "arneb", 1))
        env = wheel.environment() | {"CONCURRENCY": concurrency}
        return cloud._start(command, name or unique("driver"), env)

    def _start(
        self, command: Sequence[str | Path], name: str, env: dict[str, str] | None = None
    ) -> Peer:
        url = f"{self.url()}&processname={name}"
        self.cleanup.callback(_remove_queue_manager_files, name)
        peer = Peer(command, self.context.new_folder("peer"), url, self.exchange, env=env)
        self.cleanup.callback(peer.kill)
        return peer


def _remove_queue_manager_files(name: str) -> None:
    for path in Path("/dev/shm").glob(f"*interop*{name.rpartition('-')[2]}*"):
        path.unlink(missing_ok=True)


def raised(command: Callable[[], object]) -> Raised:
    try:
        result = command()
    except Raised as error:
        return error
    raise AssertionError(f"expected an exception, got {result!r}")


def equal(got: object, expected: object) -> None:
    assert got == expected, f"expected {expected!r}, got {got!r}"
