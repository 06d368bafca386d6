"""rabbitmqadmin v2, which parses every reply strictly, manages each kind of object."""

import json
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from interop.compare.connection import Connection
from interop.harness import install, process
from interop.harness.brokers import QUICK_SAMPLES, Broker
from interop.harness.suite import Context, Result, Suite, check

_PIN = "rabbitmqadmin@2.35.0"


@dataclass(frozen=True)
class Kind:
    name: str
    listing: str
    mark: str
    """What the listing and the definitions show only while the object exists."""
    identity: str
    details: str = ""


_POLICY = """--pattern '^q' --apply-to queues --priority 1 --definition '{"max-length": 9}'"""
_BINDING = "--source the-exchange --destination-type queue --destination the-queue --routing-key"
_LIMITS = """--value '{"max-queues": 4321}'"""
# Each needs only those before it.
_KINDS = (
    Kind("vhost", "vhosts", "the-vhost", "--name the-vhost", "--description ours"),
    Kind("user", "users", "the-user", "--name the-user", "--password secret --tags management"),
    Kind(
        "permissions",
        "permissions",
        "the-pattern",
        "--username the-user",
        "--configure the-pattern --write '.*' --read '.*'",
    ),
    Kind("exchange", "exchanges", "the-exchange", "--name the-exchange", "--type topic"),
    Kind("queue", "queues", "the-queue", "--name the-queue", "--durable true"),
    Kind("queue", "queues", "the-quorum", "--name the-quorum", "--type quorum --durable true"),
    Kind("stream", "queues", "the-stream", "--name the-stream", "--expiration 1D"),
    Kind("binding", "bindings", "the-key", f"{_BINDING} 'the-key.#'"),
    Kind("policy", "policies", "the-policy", "--name the-policy", _POLICY),
    Kind("operator_policy", "operator_policies", "the-cap", "--name the-cap", _POLICY),
    Kind(
        "parameter", "parameters", "max-queues", "--component vhost-limits --name limits", _LIMITS
    ),
    Kind("vhost_limit", "vhost_limits", "max-connections", "--name max-connections", "--value 9"),
    Kind(
        "user_limit",
        "user_limits",
        "max-channels",
        "--username the-user --name max-channels",
        "--value 9",
    ),
)

# A command, and what it must print. They run in order, with one client connected.
_COMMANDS = (
    ("show overview", "Queues and streams (total)"),
    ("show churn", "connections opened"),
    ("list nodes", "@"),
    ("list connections", "127.0.0.1"),
    ("list user_connections --username guest", "127.0.0.1"),
    ("list channels", "127.0.0.1"),
    ("list consumers", "the-consumer"),
    ("list feature_flags", ""),
    ("list deprecated_features_in_use", ""),
    ("health_check local_alarms", ""),
    ("health_check cluster_wide_alarms", ""),
    ("health_check node_is_quorum_critical", ""),
    ("health_check port_listener --port PORT", ""),
    ("health_check protocol_listener --protocol amqp", ""),
    ("""global_parameters set --name the-global --value '{"a": 1}'""", ""),
    ("global_parameters list", "the-global"),
    ("global_parameters clear --name the-global", ""),
    ("publish message --exchange the-exchange --routing-key the-key.1 --payload the-body", ""),
    ("get messages --queue the-queue", "the-body"),
    ("purge queue --name the-queue", ""),
    ("vhosts enable_deletion_protection --name the-vhost", ""),
    ("vhosts disable_deletion_protection --name the-vhost", ""),
    ("policies list_matching_object --name quick --type queues", "the-policy"),
    ("definitions export --stdout --transformations strip_cmq_keys_from_policies", "the-queue"),
    ("definitions export_from_vhost --stdout", "the-queue"),
    ("close user_connections --username guest", ""),
)


@dataclass(frozen=True)
class Admin:
    binary: Path
    broker: Broker

    def run(self, line: str) -> str:
        target = ["--host", "127.0.0.1", "--port", str(self.broker.http_port), "--non-interactive"]
        words = shlex.split(line.replace("PORT", str(self.broker.port)))
        finished = process.run(
            [self.binary, *target, *words], 60, {"HOME": str(self.broker.folder)}
        )
        assert finished.code == 0, finished.output
        return finished.output

    def prints(self, line: str, text: str) -> None:
        output = self.run(line)
        assert text in output, f"no {text!r} in:\n{output}"

    def lists(self, kind: Kind) -> bool:
        return kind.mark in self.run(f"list {kind.listing}")

    def declare(self, kind: Kind) -> None:
        assert not self.lists(kind), "it is listed before it exists"
        self.run(f"declare {kind.name} {kind.identity} {kind.details}")
        self.prints(f"list {kind.listing}", kind.mark)

    def delete(self, kind: Kind) -> None:
        self.prints(f"list {kind.listing}", kind.mark)
        self.run(f"delete {kind.name} {kind.identity}")
        assert not self.lists(kind), "it is still listed"

    def export(self, file: Path) -> None:
        self.run(f"definitions export --file {file}")
        text = json.dumps(json.loads(file.read_text()))
        assert not (missing := [kind.mark for kind in _KINDS if kind.mark not in text]), missing

    def restore(self, file: Path) -> None:
        self.run(f"definitions import --file {file}")
        assert not (missing := [kind.mark for kind in _KINDS if not self.lists(kind)]), missing


def _consume(context: Context, broker: Broker) -> None:
    client = Connection(broker.port).log_in()
    context.cleanup.callback(client.close)
    client.send(1, "channel.open")
    client.expect("channel.open-ok")
    client.send(1, "basic.consume", queue="the-quorum", consumer="the-consumer")
    client.expect("basic.consume-ok")

    def is_sampled() -> bool:
        return all(broker.api("GET", kind) for kind in ("connections", "channels", "consumers"))

    broker.process.wait_until("the consumer to be listed", is_sampled, 30)


def _run(context: Context) -> Iterator[Result]:
    """Each step builds on those before it, so `-k` only chooses which are reported."""
    binary = install.crate(_PIN) / "rabbitmqadmin"
    broker = context.arneb() if context.binary else context.rabbitmq(QUICK_SAMPLES)
    admin, file = Admin(binary, broker), context.folder / "definitions.json"
    steps: list[tuple[str, Callable[[], object]]] = [
        *((f"declare {kind.name} {kind.mark}", partial(admin.declare, kind)) for kind in _KINDS),
        ("a client consumes", partial(_consume, context, broker)),
        *((line, partial(admin.prints, line, text)) for line, text in _COMMANDS),
        ("definitions export", partial(admin.export, file)),
        *(
            (f"delete {kind.name} {kind.mark}", partial(admin.delete, kind))
            for kind in _KINDS[::-1]
        ),
        ("definitions import", partial(admin.restore, file)),
    ]
    results = [check(test, body) for test, body in steps]
    yield from (result for result in results if context.selects(result.test))


# Its first run compiles the tool, which takes minutes.
SUITE = Suite("rabbitmqadmin", "rabbitmqadmin v2 manages each kind of object", _run, slow=True)
