"""oslo.messaging's servers and senders, and the check that all that was sent has arrived."""

import re
import uuid
from functools import partial
from pathlib import Path

from interop.harness.process import Process
from interop.harness.suite import Context
from interop.oslo.suite import KOLLA, oslo_python

_ROUNDS = 20


def rabbit_section(context: Context, is_kolla: bool) -> str:
    """For one host. oslo's queue manager counts in shared memory under that host's name."""
    host = f"interop{uuid.uuid4().hex[:8]}"

    @context.cleanup.callback
    def free_shared_memory() -> None:
        for path in Path("/dev/shm").glob(f"{host}_*"):
            path.unlink()

    options = (KOLLA if is_kolla else {}) | {"hostname": host}
    return "[oslo_messaging_rabbit]\n" + "".join(f"{k} = {v}\n" for k, v in options.items())


def _lines(process: Process, kind: str) -> set[str]:
    return set(re.findall(rf"^{kind} (\S+)$", process.output(), re.M))


class Traffic:
    def __init__(self, context: Context, transport_url: str) -> None:
        self._context, self._url = context, transport_url
        self._folder = context.new_folder("traffic")
        self._servers: list[Process] = []
        self._senders: list[Process] = []

    def add_server(self, is_kolla: bool = True) -> None:
        self._servers.append(server := self.launch("serve", is_kolla))
        server.wait_until("a server", lambda: "serving" in server.output())

    def add_sender(self, is_kolla: bool = True) -> None:
        self._senders.append(self.launch("send", is_kolla))

    def launch(self, role: str, is_kolla: bool) -> Process:
        name = f"{role}{uuid.uuid4().hex[:8]}"
        config = f"[DEFAULT]\ntransport_url = {self._url}\n"
        config += f"[oslo_concurrency]\nlock_path = {self._folder}\n"
        (path := self._folder / name).write_text(config + rabbit_section(self._context, is_kolla))
        arguments = ("-m", "interop.migrate.service", role, name, f"--config-file={path}")
        process = Process([oslo_python(), *arguments], path.with_suffix(".log"), cwd=self._folder)
        self._context.cleanup.callback(process.kill)
        return process

    def go_on(self) -> None:
        """Waits until each sender has made some more rounds."""
        for sender in self._senders:
            count = len(_lines(sender, "sent")) + _ROUNDS
            sender.wait_until("more calls", partial(self._has_sent, sender, count))

    @staticmethod
    def _has_sent(sender: Process, count: int) -> bool:
        return len(_lines(sender, "sent")) >= count

    def finish(self) -> str:
        """No call may have failed. One server must get each cast, and every server each fanout."""
        (self._folder / "stop").touch()
        for sender in self._senders:
            assert sender.wait(90) == 0, sender.output()
        sent = {text for sender in self._senders for text in _lines(sender, "sent")}

        def has_all(kind: str, *servers: Process) -> bool:
            return sent <= {text for server in servers for text in _lines(server, kind)}

        for server in self._servers:
            server.wait_until("every fanout", partial(has_all, "fanout", server), 30)
            server.wait_until("every cast", partial(has_all, "cast", *self._servers), 30)
        for server in self._servers:
            server.kill()
        return f"{len(sent)} calls, casts and fanouts each"
