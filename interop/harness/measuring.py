"""What the scripts that measure have in common."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from interop.compare.connection import Connection
from interop.harness.brokers import Broker
from interop.harness.suite import Context


def proc_field(path: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else ""


def mib(path: str, name: str) -> float:
    return int(proc_field(path, name).removesuffix(" kB")) / 1024


def anonymous_mib(pid: int) -> float:
    return mib(f"/proc/{pid}/status", "RssAnon")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def rounded(value: float) -> str:
    """To three significant digits."""
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 99.95 else f"{value:.3g}"


@contextmanager
def scratch_context(binary: Path) -> Iterator[Context]:
    """Beside the binary: the temporary folder is often in memory, where a sync costs nothing."""
    with tempfile.TemporaryDirectory(dir=binary.parent) as folder:
        context = Context(binary.resolve(), Path(folder).resolve())
        with context.cleanup:
            yield context


def bench(context: Context, broker: Broker, words: str) -> Any:
    """The report of one scenario of `arneb bench`."""
    command = [str(context.binary), "bench", *words.split(), "--json", "--url", broker.amqp_url]
    return json.loads(subprocess.check_output(command))


def publisher(broker: Broker) -> Connection:
    """Its channel 1 has confirms on, and has declared the durable queue `q`."""
    connection = Connection(broker.port).log_in()
    connection.call(1, "channel.open")
    connection.call(1, "confirm.select")
    connection.call(1, "queue.declare", queue="q", durable=True)
    return connection


def fill(connection: Connection, frames: bytes, count: int, window: int) -> None:
    """Sends the frames of one publish so many times, on a channel that has sent no other."""
    for sent in range(window, count + 1, window):
        connection.write(frames * window)
        while connection.expect("basic.ack").fields["tag"] < sent:
            pass
