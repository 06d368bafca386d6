"""A command line tool and the broker that it manages."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from interop.compare.connection import Connection
from interop.harness.brokers import Broker

_ERLANG_PID = r"<[\w@.-]+(?:\.\d+){3}>"
_CONNECTION_NAME = r"127\.0\.0\.1:\d+ -> 127\.0\.0\.1:\d+(?: \(\d+\))?"
# What differs between any two nodes, and the tool's own name.
_MASKS = [
    (re.compile(f"{_ERLANG_PID}|{_CONNECTION_NAME}"), "PID"),
    (re.compile(r"([Nn]ode|of) '?[\w.-]+@[\w.-]+"), r"\1 NODE"),
    (re.compile(r"'(rabbitmqctl|arneb ctl) help"), "'TOOL help"),
]


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str
    errors: str

    def comparable(self) -> tuple[int, bool, Any]:
        """Rows are sorted, as rabbitmqctl prints them in no fixed order. Errors are in each
        tool's own words."""
        output = self.output
        for pattern, mask in _MASKS:
            output = pattern.sub(mask, output)
        if output.startswith("[\n"):
            lines = [json.dumps(row, sort_keys=True) for row in json.loads(output)]
        else:
            lines = [line for line in output.splitlines() if line]
        return self.status, bool(self.errors), sorted(lines)


@dataclass
class Tool:
    broker: Broker
    command: Sequence[str | Path]
    env: Mapping[str, str]
    clients: list[Connection] = field(default_factory=list)

    def run(self, line: str, stdin: str = "") -> Outcome:
        """FOLDER in `line` and in the output stands for the broker's folder."""
        folder = str(self.broker.folder)
        done = subprocess.run(
            [*self.command, *(word.replace("FOLDER", folder) for word in shlex.split(line))],
            env={**os.environ, **self.env},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=60,
        )
        return Outcome(done.returncode, done.stdout.replace(folder, "FOLDER"), done.stderr)

    def api(self, method: str, path: str, body: object = None) -> Any:
        return self.broker.api(method, path, body)

    def publish(self, queue: str, payload: str) -> None:
        message = {"routing_key": queue, "payload": payload, "payload_encoding": "string"}
        self.api("POST", "exchanges/%2F/amq.default/publish", message | {"properties": {}})

    def connect(self) -> Connection:
        """A client with channel 1 open, which stays until `disconnect`."""
        client = Connection(self.broker.port)
        self.clients.append(client)
        client.log_in().send(1, "channel.open")
        client.expect("channel.open-ok")
        return client

    def disconnect(self) -> None:
        while self.clients:
            self.clients.pop().close()
