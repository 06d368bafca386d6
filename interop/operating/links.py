"""Shovels and federation between a cluster of Arneb and RabbitMQ, while both are killed."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

from interop.compare.connection import Connection, publish_frames
from interop.harness.brokers import QUICK_SAMPLES, Broker
from interop.harness.suite import Context, Result, Suite, check

_PLUGINS = ("shovel_management", "federation_management")
_BURST = 400
_PREFETCH = 2
"""So small that the links are still busy at each kill."""
_QUORUM = {"x-queue-type": "quorum"}
"""RabbitMQ's classic queues confirm before they have written."""


def _channel(broker: Broker) -> closing[Connection]:
    connection = Connection(broker.port).log_in()
    connection.call(1, "channel.open")
    return closing(connection)


def _furnish(broker: Broker, own: str, other: str, uris: list[str]) -> None:
    """Has `broker` run a shovel each way, and federate the exchange that `other` publishes to."""

    def put(kind: str, name: str, **body: object) -> None:
        broker.api("PUT", (*kind.split("/"), "/", name), body)

    for queue in ("to pull", "to push", "pulled", "pushed", "federated"):
        put("queues", queue, durable=True, arguments=_QUORUM)
    for exchange in (own, other):
        put("exchanges", exchange, type="fanout", durable=True)
    broker.api("POST", ("bindings", "/", "e", other, "q", "federated"), {})
    for name, source, destination in (("pull", uris, ["amqp://"]), ("push", ["amqp://"], uris)):
        shovel = {
            "src-uri": source,
            "src-queue": f"to {name}",
            "src-queue-args": _QUORUM,
            "dest-uri": destination,
            "dest-queue": f"{name}ed",
            "dest-queue-args": _QUORUM,
            "src-prefetch-count": _PREFETCH,
            "reconnect-delay": 1,
        }
        put("parameters/shovel", name, value=shovel)
    upstream = {"uri": uris, "prefetch-count": _PREFETCH, "reconnect-delay": 1}
    put("parameters/federation-upstream", "far", value=upstream | {"queue-type": "quorum"})
    put("policies", "f", pattern=f"^{other}$", definition={"federation-upstream": "far"})


def _is_federated(upstream: Broker, exchange: str) -> bool:
    return bool(upstream.api("GET", ("exchanges", "/", exchange, "bindings", "source")))


def _publish(broker: Broker, exchange: str, numbers: range) -> None:
    targets = [("", "to pull"), ("", "to push"), (exchange, "")]
    with _channel(broker) as connection:
        connection.call(1, "confirm.select")
        for number in numbers:
            for target in targets:
                connection.write(publish_frames(1, *target, b"%d" % number, {"delivery_mode": 2}))
        unconfirmed = set(range(1, len(numbers) * len(targets) + 1))
        while unconfirmed:
            ack = connection.expect("basic.ack").fields
            unconfirmed -= set(range(ack["tag"] + 1)) if ack["multiple"] else {ack["tag"]}


def _receives_all(broker: Broker, queue: str, count: int) -> None:
    missing = set(range(count))
    with _channel(broker) as connection, suppress(TimeoutError):
        connection.call(1, "basic.consume", queue=queue, no_ack=True)
        while missing:
            missing.discard(int(connection.expect("basic.deliver").body or b""))
    assert not missing, f"{len(missing)} are missing, from {min(missing)} on"


def _all_run(broker: Broker) -> bool:
    states = [it["state"] for it in broker.api("GET", "shovels")]
    states += [it["status"] for it in broker.api("GET", "federation-links")]
    return states == ["running"] * 3


def _run(context: Context) -> Iterator[Result]:
    cluster, rabbitmq = context.cluster(), context.rabbitmq(QUICK_SAMPLES, _PLUGINS)
    arneb, wait_until = cluster.nodes[0], rabbitmq.process.wait_until
    _furnish(arneb, "arneb", "rabbitmq", [f"{rabbitmq.amqp_url}%2F"])
    _furnish(rabbitmq, "rabbitmq", "arneb", [f"{node.amqp_url}%2F" for node in cluster.nodes])
    wait_until(
        "the bindings to travel",
        lambda: _is_federated(arneb, "arneb") and _is_federated(rabbitmq, "rabbitmq"),
    )

    for round_, victim in enumerate(("leader", "rabbitmq", "leader")):
        rabbitmq.process.wait_until("the links", lambda: _all_run(arneb) and _all_run(rabbitmq))
        numbers = range(round_ * _BURST, (round_ + 1) * _BURST)
        _publish(rabbitmq, "rabbitmq", numbers)
        _publish(arneb, "arneb", numbers)
        if victim == "leader":
            cluster.leader().kill()
            cluster.restore()
        else:
            rabbitmq.kill()
            rabbitmq.start()

    rabbitmq.process.wait_until("the links", lambda: _all_run(arneb) and _all_run(rabbitmq))
    for test, broker, queue in (
        ("Arneb's shovel pulls from RabbitMQ", arneb, "pulled"),
        ("Arneb's shovel pushes to RabbitMQ", rabbitmq, "pushed"),
        ("RabbitMQ's shovel pulls from Arneb", rabbitmq, "pulled"),
        ("RabbitMQ's shovel pushes to Arneb", arneb, "pushed"),
        ("Arneb federates RabbitMQ's exchange", arneb, "federated"),
        ("RabbitMQ federates Arneb's exchange", rabbitmq, "federated"),
    ):
        if context.selects(test):
            yield check(test, partial(_receives_all, broker, queue, 3 * _BURST))


SUITE = Suite("links", "shovels and federation with RabbitMQ, across kills", _run, needs_arneb=True)
