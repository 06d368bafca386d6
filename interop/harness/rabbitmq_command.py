"""Runs a throwaway RabbitMQ on loopback until it is stopped, for a benchmark or a look."""

import argparse
import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from interop.harness.brokers import RabbitMQ
from interop.harness.install import CACHE, SetupError

_HTTP_PORT_OFFSET = 10000


def running_pid(folder: Path) -> int | None:
    """The Erlang VM's process id. A stale file may name somebody else's process."""
    with suppress(OSError, ValueError):
        pid = int((folder / "pid").read_text())
        environment = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
        if f"RABBITMQ_PID_FILE={folder / 'pid'}".encode() in environment:
            return pid
    return None


def start(node: RabbitMQ) -> None:
    shutil.rmtree(node.folder, ignore_errors=True)
    node.folder.mkdir(parents=True)
    try:
        node.start()
    except BaseException:
        node.kill()
        raise


def stop(folder: Path, pid: int) -> None:
    group = os.getpgid(pid)
    os.killpg(group, signal.SIGKILL)
    while running_pid(folder):
        time.sleep(0.02)
    shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(prog="interop/rabbitmq", description=__doc__)
    verbs = parser.add_subparsers(dest="verb", required=True)
    for verb, summary in {
        "start": "start it empty: AMQP on PORT, the management API on PORT+10000, guest/guest",
        "stop": "stop it and delete its data",
        "pid": "print the Erlang VM's process id",
        "ctl": "run rabbitmqctl against it",
    }.items():
        verbs.add_parser(verb, help=summary).add_argument("port", type=int, metavar="PORT")
    verbs.choices["start"].add_argument("--config", default="", help="lines for rabbitmq.conf")
    verbs.choices["ctl"].add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()

    folder = CACHE / "nodes" / str(options.port)
    config = getattr(options, "config", "")
    node = RabbitMQ(folder, config, options.port, options.port + _HTTP_PORT_OFFSET)
    match options.verb, running_pid(folder):
        case "start", None:
            start(node)
        case "start", _:
            sys.exit(f"RabbitMQ already runs on port {node.port}")
        case "stop", None:
            pass
        case _, None:
            sys.exit(f"no RabbitMQ was started on port {node.port}")
        case "stop", int(pid):
            stop(folder, pid)
        case "pid", pid:
            print(pid)
        case "ctl", _:
            command = ["rabbitmqctl", *options.arguments]
            os.execvpe(command[0], command, os.environ | node.environment())


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(str(error))
