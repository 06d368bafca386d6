"""The API answers as RabbitMQ's does where Telegraf, exporters and Terraform's provider look."""

import json
import random
from typing import Any

from interop.compare.codec import Typed
from interop.compare.connection import Connection
from interop.harness.brokers import Broker
from interop.monitoring.scene import ask, at, settle


def _with_rates(prefix: str, names: str) -> str:
    return " ".join(f"{prefix}{it} ~{prefix}{it}_details.rate" for it in names.split())


_DEPTHS = "messages messages_ready messages_unacknowledged"
_QUEUE_STATS = "publish deliver deliver_no_ack get get_no_ack deliver_get redeliver ack"
_STATS = f"{_QUEUE_STATS} confirm return_unroutable drop_unroutable"
_CHURN = """connection_created connection_closed channel_created channel_closed queue_declared
    queue_created queue_deleted"""
_QUEUE = f"""name vhost ~node type state durable auto_delete exclusive arguments policy consumers
    ~memory message_bytes message_bytes_ready message_bytes_unacknowledged ~message_bytes_ram
    message_bytes_persistent messages_persistent ~messages_ram ~consumer_utilisation
    {_with_rates("", _DEPTHS)} {_with_rates("message_stats.", _QUEUE_STATS)}"""

# A field has RabbitMQ's value or, after a ~, its type. Of a list, the first item is compared.
FIELDS = {
    "overview": f"""~cluster_name ~node rabbitmq_version management_version ~erlang_version
        ~listeners ~contexts object_totals.connections object_totals.channels object_totals.queues
        object_totals.consumers ~object_totals.exchanges {_with_rates("queue_totals.", _DEPTHS)}
        {_with_rates("message_stats.", _STATS)} {_with_rates("churn_rates.", _CHURN)}""",
    "nodes": """~name type running partitions mem_alarm disk_free_alarm being_drained ~uptime
        ~mem_used ~mem_used_details.rate ~mem_limit ~disk_free ~disk_free_details.rate
        ~disk_free_limit ~fd_used ~fd_total ~sockets_used ~sockets_total ~proc_used ~proc_total
        ~run_queue processors ~io_write_bytes ~io_write_bytes_details.rate ~os_pid ~config_files
        ~log_files ~enabled_plugins""",
    "nodes/NODE/memory": """~memory.total.rss ~memory.binary ~memory.other_system ~memory.code
        ~memory.queue_procs ~memory.connection_readers memory.strategy""",
    "nodes/NODE?memory=true": "~memory.total.rss",
    "queues": f"{_QUEUE} head_message_timestamp ~messages_ready_ram ~messages_paged_out",
    "queues/%2F/quorum": _QUEUE,
    "queues/%2F/idle": "consumer_utilisation consumer_capacity head_message_timestamp messages",
    "exchanges/%2F/all": f"""name vhost type durable auto_delete internal arguments
        {_with_rates("message_stats.", "publish_in publish_out")}""",
    "connections": """user vhost state channels protocol ssl peer_host ~peer_port ~node
        ~recv_oct ~recv_oct_details.rate ~send_oct ~send_oct_details.rate""",
    "channels?sort=number": f"""confirm messages_unconfirmed consumer_count
        {_with_rates("message_stats.", "publish confirm drop_unroutable")}""",
    "vhosts": f"name tracing default_queue_type tags {_with_rates('', _DEPTHS)}",
    "aliveness-test/%2F": "status",
}

_CHECKS = """alarms local-alarms virtual-hosts is-in-service ready-to-serve-clients
    metadata-store/initialized metadata-store/initialized/with-data below-node-connection-limit
    node-is-quorum-critical reached-target-cluster-size certificate-expiration/1/months
    certificate-expiration/1/ages port-listener/1 port-listener/70000 port-listener/x
    protocol-listener/amqp091,ui protocol-listener/AMQP,mqtt protocol-listener/amqps
    quorum-queues-without-elected-leaders/all-vhosts/
    quorum-queues-without-elected-leaders/vhost/%2F/pattern/q"""
_POLICY = {"pattern": "", "definition": {"max-length": 1}}
_RIGHTS = {"configure": "", "write": "", "read": ""}
REQUESTS: list[tuple[str, str, object]] = [
    *(("GET", f"health/checks/{check}", None) for check in _CHECKS.split()),
    ("PUT", "policies/%2F/setting", _POLICY | {"definition": {"unknown": 1}}),
    ("PUT", "policies/%2F/pattern", _POLICY | {"pattern": "("}),
    ("PUT", "policies/%2F/priority", _POLICY | {"priority": "high"}),
    ("PUT", "policies/nowhere/p", _POLICY),
    ("PUT", "operator-policies/%2F/p", _POLICY | {"definition": {"dead-letter-exchange": "x"}}),
    ("PUT", "vhost-limits/%2F/unknown", {"value": 1}),
    ("PUT", "vhost-limits/%2F/max-queues", {"value": "many"}),
    ("PUT", "parameters/unknown/%2F/p", {"value": {}}),
    ("PUT", "permissions/%2F/nobody", _RIGHTS),
    ("PUT", "topic-permissions/nowhere/guest", _RIGHTS | {"exchange": "x"}),
    ("PUT", "queues/nowhere/q", {}),
    ("GET", "queues/nowhere/q", None),
    (
        "POST",
        "definitions",
        {"policies": [{"vhost": "/", "name": "p", "pattern": "", "definition": {"x": 1}}]},
    ),
]


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)


def compare_fields(arneb: Broker, rabbitmq: Broker, path: str) -> None:
    def get(broker: Broker) -> Any:
        node = broker.api("GET", "overview")["node"]
        answer = broker.api("GET", path.replace("NODE", node))
        return (answer or [None])[0] if isinstance(answer, list) else answer

    def faults() -> list[str]:
        ours, theirs = get(arneb), get(rabbitmq)
        found = []
        for field in FIELDS[path].split():
            our, their = at(ours, field.lstrip("~")), at(theirs, field.lstrip("~"))
            is_typed = their is not None and _kind(our) == _kind(their)
            if not (is_typed if field.startswith("~") else our == their):
                found.append(f"{field} is {our}, and on RabbitMQ {their}")
        return found

    settle(faults)


def compare_verdict(arneb: Broker, rabbitmq: Broker, method: str, path: str, body: object) -> None:
    """The status and the fields agree, and the reason begins with RabbitMQ's first line."""
    (status, text), (their_status, their_text) = (
        ask(broker.http_port, method, f"/api/{path}", body) for broker in (arneb, rabbitmq)
    )
    ours, theirs = json.loads(text), json.loads(their_text)
    both = f"Arneb: {status} {text}\nRabbitMQ: {their_status} {their_text}"
    assert (status, ours.keys()) == (their_status, theirs.keys()), both
    assert all(ours.get(key) == theirs.get(key) for key in ("status", "error", "missing")), both
    assert ours.get("reason", "").startswith(theirs.get("reason", "").split("\n")[0]), both


def _text(rng: random.Random) -> str:
    return "".join(rng.choices("abZ09 ~/+%.*#-_é", k=rng.randrange(30)))


def _value(rng: random.Random, depth: int) -> Any:
    magnitude = rng.choice([0, 1, 2**27 - 1, 2**27, 2**27 + 1, 2**32, rng.getrandbits(62)])
    values = [
        _text(rng),
        _text(rng).encode(),
        rng.random() < 0.5,
        None,
        rng.choice([0.0, -0.0, rng.uniform(-9, 9)]),
        Typed("f", rng.random()),
        Typed("l", magnitude * rng.choice([1, -1])),
        Typed("T", magnitude),
        Typed("D", (rng.randrange(9), rng.getrandbits(32))),
        Typed(rng.choice("bsI"), rng.randrange(-99, 99)),
        Typed(rng.choice("Bui"), rng.randrange(200)),
    ]
    if depth < 2:
        values += [
            [_value(rng, depth + 1) for _ in range(rng.randrange(3))],
            _table(rng, depth + 1),
        ]
    return rng.choice(values)


def _table(rng: random.Random, depth: int) -> dict[str, Any]:
    return {_text(rng): _value(rng, depth) for _ in range(rng.randrange(4))}


def compare_binding_keys(arneb: Broker, rabbitmq: Broker) -> None:
    """Seeded bindings, with values of every type, and one through the API as Terraform makes it."""
    path = "bindings/%2F/e/amq.direct/q/bound"

    for broker in (arneb, rabbitmq):
        rng, client = random.Random(18), Connection(broker.port).log_in()
        client.call(1, "channel.open")
        client.call(1, "queue.declare", queue="bound", durable=True)
        for _ in range(300):
            key, table = _text(rng), _table(rng, 0)
            # RabbitMQ fails to list a binding that has both a tilde and arguments.
            key = key.replace("~", "") if table else key
            client.call(
                1, "queue.bind", queue="bound", exchange="amq.direct", key=key, arguments=table
            )
        client.close()
        arguments = {"z": {"b": 1.5, "a": [True, "x"]}, "a": -1}
        broker.api("POST", path, {"routing_key": "", "arguments": arguments})

    ours, theirs = (
        {it["properties_key"] for it in broker.api("GET", path)} for broker in (arneb, rabbitmq)
    )
    assert len(theirs) > 250
    assert ours == theirs, f"Arneb lacks {sorted(theirs - ours)[:5]}, of {len(theirs - ours)}"
    for key in sorted(theirs):
        arneb.api("DELETE", ["bindings", "/", "e", "amq.direct", "q", "bound", key])
    assert arneb.api("GET", path) == []
