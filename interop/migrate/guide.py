"""Runs the commands of docs/migrating.md. Only addresses and folders differ from the page."""

import re
import secrets
import textwrap
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from interop.harness import install, process
from interop.harness.brokers import Broker, RabbitMQ
from interop.harness.process import Finished, Process, accepts, free_port
from interop.harness.suite import Context


def blocks(heading: str) -> list[str]:
    """The shell commands between this heading and the next."""
    page = (install.REPOSITORY / "docs/migrating.md").read_text()
    section = re.split(r"^#+ ", re.split(f"^#+ {heading}\n", page, flags=re.M)[1], flags=re.M)[0]
    return [textwrap.dedent(it) for it in re.findall(r"```sh\n(.*?)^ *```", section, re.M | re.S)]


class Machine(Broker):
    """A RabbitMQ's machine, with the Arneb that the page starts there."""

    def __init__(self, context: Context, old: RabbitMQ, port: int, command: str) -> None:
        assert context.binary
        super().__init__(context.new_folder("machine"), port)
        (self.folder / "arneb").symlink_to(context.binary.resolve())
        self._command, self._old = command, old
        self._changes = {
            "0.0.0.0:5672": f"127.0.0.1:{port}",
            "15672": str(old.http_port),
            "15673": str(self.http_port),
            "5673": str(free_port()),
            "/var/lib/arneb": str(self.folder / "data"),
        }
        context.cleanup.callback(self.kill)

    def start(self) -> None:
        command = ["bash", "-c", f"exec {self._adapt(self._command)}"]
        self.process = Process(command, self.folder / "log", self._environment(), self.folder)
        self.process.wait_until("Arneb", lambda: accepts(self.http_port))

    def attempt(self, script: str) -> Finished:
        command = ["bash", "-ec", self._adapt(script)]
        return process.run(command, 120, self._environment(), self.folder)

    def run(self, script: str) -> None:
        finished = self.attempt(script)
        assert finished.code == 0, f"{script}\n{finished.output}"

    def _adapt(self, script: str) -> str:
        pattern = "|".join(rf"(?<!\d){re.escape(old)}(?!\d)" for old in self._changes)
        return re.sub(pattern, lambda found: self._changes[found[0]], script)

    def _environment(self) -> dict[str, str]:
        environment = self._old.environment()
        return environment | {"PATH": f"{self.folder}:{environment['PATH']}"}


def copy_the_bulk(machine: Machine) -> str:
    """Steps 2 and 3. Returns the lines that set the shell's variables."""
    look, copy = blocks("In place")[1:3]
    variables = "".join(re.findall(r"^export .*\n", look, re.M))
    machine.run(look)
    finished = machine.attempt(variables + copy)
    left = re.findall(r"^left: .*", finished.output, re.M)
    is_only_busy = left and all(line.endswith("has consumers at the source") for line in left)
    assert finished.code == (1 if is_only_busy else 0), finished.output
    return variables


def swap_in_place(context: Context, olds: Sequence[RabbitMQ]) -> tuple[list[Machine], str]:
    """Returns the new brokers, and a remark on the outage."""
    start, _, _, send_away, move, let_in, stop = blocks("In place")
    starts = [start] if len(olds) == 1 else _cluster_commands(context.new_folder("cluster"))
    machines = [Machine(context, it, it.port, run) for it, run in zip(olds, starts, strict=True)]

    def everywhere(script: str) -> None:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda machine: machine.run(script), machines))

    for machine in machines:
        machine.start()
    first = machines[0]
    first.process.wait_until("a leader", lambda: " ready" in first.process.output())
    variables = copy_the_bulk(first)
    began = time.monotonic()
    everywhere(send_away)
    first.run(variables + move)
    everywhere(let_in)
    remark = f"steps 4 to 6 took {time.monotonic() - began:.1f} s"
    everywhere(stop)
    return machines, remark


def _cluster_commands(folder: Path) -> list[str]:
    (secret := folder / "secret").write_text(secrets.token_hex())
    (command,) = blocks("Three nodes")
    command = re.sub(r"mq\d:\d+", lambda _: f"127.0.0.1:{free_port()}", command)
    command = command.replace(" cluster-secret\n", f" {secret}\n")
    return [command.replace("--node 1", f"--node {number}") for number in (1, 2, 3)]
