"""What the scripts that measure have in common."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from interop.compare.connection import Connection
from interop.harness.brokers import Broker
from interop.harness.install import SetupError
from interop.harness.suite import Context

COSTS_HEADING = """\
| Scenario | Figure | Without | With | Median cost of a pair | Its quartiles |
|---|---|--:|--:|--:|--:|"""

_CORES = sorted(os.sched_getaffinity(0))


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


@contextmanager
def cores_apart() -> Iterator[None]:
    """What starts inside stays on one core, and what starts afterwards on another.

    Left to the scheduler, a broker and its load share a core in some runs and not in others.
    """
    if len(_CORES) < 2:
        raise SetupError("this needs two cores")
    os.sched_setaffinity(0, _CORES[-1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, _CORES[-2:-1])


def print_costs(scenario: str, pairs: int, run: Callable[[bool], dict[str, float]]) -> None:
    """Rows under `COSTS_HEADING`. `run` gives rates by their names, without or with the cause.

    Each pair of runs gives a cost, so that a drift of the machine's speed cancels out.
    """
    runs: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    for pair in range(pairs):
        for is_on in (False, True) if pair % 2 == 0 else (True, False):
            runs[is_on].append(run(is_on))
        print(runs[False][-1], runs[True][-1], file=sys.stderr)
    for name in runs[False][0]:
        off, on = ([rates[name] for rates in runs[is_on]] for is_on in (False, True))
        costs = [1 - after / before for before, after in zip(off, on, strict=True)]
        low, middle, high = quantiles(costs, method="inclusive")
        rates = f"{rounded(median(off))}/s | {rounded(median(on))}/s"
        print(f"| `{scenario}` | {name} | {rates} | {middle:.1%} | {low:.1%} to {high:.1%} |")


def pair_count(text: str) -> int:
    """The type of a flag. Quartiles need two."""
    if (count := int(text)) < 2:
        raise argparse.ArgumentTypeError("must be 2 or more")
    return count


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
