"""The same clients and messages on any broker, and ways to look at them."""

import base64
import http.client
import json
import re
import time
from collections.abc import Callable
from typing import Any

from interop.compare.connection import Connection
from interop.harness.brokers import Broker

Labels = frozenset[tuple[str, str]]
Metrics = dict[str, dict[Labels, float]]

_PATIENCE_SECONDS = 30
_LOGIN = {"authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}


def set_scene(broker: Broker) -> Connection:
    """Leaves a publisher, a consumer that is behind, and one that has nothing to do."""
    client = Connection(broker.port).log_in()
    publisher, consumer = 1, 2
    client.call(publisher, "channel.open")
    client.call(publisher, "confirm.select")
    client.call(publisher, "exchange.declare", exchange="all", type="fanout", durable=True)
    for kind in ("classic", "quorum"):
        arguments = {"x-queue-type": kind}
        client.call(publisher, "queue.declare", queue=kind, durable=True, arguments=arguments)
        client.call(publisher, "queue.bind", queue=kind, exchange="all")
    client.call(publisher, "queue.declare", queue="idle", durable=True)

    def publish(exchange: str, size: int, delivery_mode: int) -> None:
        client.send(publisher, "basic.publish", exchange=exchange)
        properties = {"delivery_mode": delivery_mode, "timestamp": 1_700_000_000}
        client.send_content(publisher, bytes(size), properties)
        client.expect("basic.ack")

    for number in range(5):
        publish("all", 99 + number, 1 + number % 2)
    publish("amq.direct", 2000, 1)

    client.call(consumer, "channel.open")
    got = client.call(consumer, "basic.get", queue="quorum")
    client.send(consumer, "basic.ack", tag=got.fields["tag"])
    got = client.call(consumer, "basic.get", queue="classic")
    client.send(consumer, "basic.reject", tag=got.fields["tag"])
    client.call(consumer, "basic.qos", count=2)
    client.call(consumer, "basic.consume", queue="idle", consumer="idle")
    client.call(consumer, "basic.consume", queue="classic", consumer="behind")
    client.expect("basic.deliver")
    client.expect("basic.deliver")
    return client


def ask(port: int, method: str, path: str, body: object = None) -> tuple[int, str]:
    """Returns the status and the text of the answer to guest, whatever the status."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=_PATIENCE_SECONDS)
    try:
        headers = _LOGIN | {"content-type": "application/json"}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def scrape(port: int, path: str) -> Metrics:
    status, text = ask(port, "GET", path)
    assert status == 200, f"{path}: {status} {text}"
    metrics: Metrics = {}
    for name, labels, value in re.findall(r"^(\w+)(\{.*\})? (\S+)$", text, re.M):
        pairs = frozenset(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels))
        assert pairs not in metrics.setdefault(name, {}), f"{name}{labels} comes twice"
        metrics[name][pairs] = float(value)
    return metrics


def at(value: Any, path: str) -> Any:
    """The part of a JSON value at a dotted path, or None."""
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def settle(find_faults: Callable[[], list[str]]) -> None:
    """Waits until there is no fault, since RabbitMQ and Prometheus show samples."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while faults := find_faults():
        assert time.monotonic() < deadline, "\n".join(faults)
        time.sleep(0.3)
