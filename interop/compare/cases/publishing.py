"""Publishing: properties, routing, transactions and direct reply-to."""

from interop.compare.cases.table import (
    ALL_TYPES,
    BOTH_TYPES,
    await_count,
    await_gone,
    case,
    case_for,
    fill,
)
from interop.compare.codec import Typed
from interop.compare.script import Script

REPLY_TO = "amq.rabbitmq.reply-to"
EVERY_TYPE = {letter: Typed(letter, 5) for letter in "bBsuIilTfd"} | {
    "t": True,
    "D": Typed("D", (2, 314)),
    "S": "text",
    "x": b"\0\xff",
    "V": None,
    "A": [1, "two"],
    "F": {"z": 1, "a": 2},
}
EVERY_PROPERTY = {
    "content_type": "text/plain",
    "content_encoding": "utf-8",
    "delivery_mode": 2,
    "priority": 3,
    "correlation_id": "c",
    "reply_to": "r",
    "expiration": "600000",
    "message_id": "m",
    "timestamp": 1234,
    "type": "t",
    "user_id": "guest",
    "app_id": "a",
    "cluster_id": "z",
}


@case_for(*BOTH_TYPES)
def properties_pass_through(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    fill(s, "q", "a")
    fill(s, "q", "b", **EVERY_PROPERTY)
    fill(s, "q", "c", headers=EVERY_TYPE)
    fill(s, "q", "d", headers={}, delivery_mode=1)
    s.drain("q")


@case_for(*ALL_TYPES)
def bodies_and_keys_pass_through(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    s.bind("q", "amq.direct", "k")
    s.call("basic.qos", count=10)
    s.consume("q", "c")
    s.publish("other", "a", "amq.direct", headers={"CC": ["c"], "BCC": ["k"]}, delivery_mode=2)
    s.publish("q", "b", headers={"BCC": ["k"]}, delivery_mode=2)
    s.publish("q", "", delivery_mode=1)
    s.publish("q", "large" * 60_000, delivery_mode=2)
    s.receive(4)


@case
def bad_properties(s: Script) -> None:
    s.queue("q")
    for expiration in ("soon", "", "-1", "1.5", "10 ", " 10", "+10", "010", "315360000001"):
        s.publish("none", expiration=expiration)
    s.publish("none", user_id="somebody")
    s.publish("none", user_id="")
    s.publish("none", delivery_mode=0)
    for key in ("CC", "BCC"):
        s.publish("none", headers={key: "q"})
    s.publish("none", "only strings count", mandatory=True, headers={"CC": [1, b"q"]})


@case
def body_too_large(s: Script) -> None:
    s.publish("none", "x" * 16 * 1024 * 1024)
    s.publish("none", "x" * (16 * 1024 * 1024 + 1))


@case
def internal_exchange(s: Script) -> None:
    s.exchange("x", "fanout", internal=True)
    s.publish("", exchange="x")
    s.publish("", exchange="amq.rabbitmq.trace")


@case
def return_comes_before_confirm(s: Script) -> None:
    s.call("confirm.select")
    s.publish("none", "a", mandatory=True, headers={"CC": ["c"], "BCC": ["b"]}, expiration="5")
    s.call("confirm.select")
    s.publish("none", "b")


@case
def alternate_exchanges(s: Script) -> None:
    s.exchange("x", "direct", {"alternate-exchange": "y"})
    s.publish("k", "no alternate yet", "x", mandatory=True)
    s.exchange("y", "direct", {"alternate-exchange": "x"}, internal=True)
    s.publish("k", "a loop", "x", mandatory=True)
    s.queue("q")
    s.bind("q", "y", "k")
    s.publish("k", "routed", "x", mandatory=True)
    s.exchange("dead-end", "fanout")
    s.call("exchange.bind", source="x", destination="dead-end", key="k")
    s.publish("k", "matched an exchange", "x", mandatory=True)
    s.exchange("z", "direct", {"alternate-exchange": ""})
    s.publish("q", "the default exchange as alternate", "z", mandatory=True)
    s.drain("q")


@case
def header_values_match(s: Script) -> None:
    s.queue("q")
    s.exchange("x", "headers")
    s.bind("q", "x", "", {"n": 1})
    s.bind("q", "x", "", {"s": "a"})
    s.bind("q", "x", "", {"v": None})
    s.bind("q", "x", "", {"x-match": "any"})
    for number in (Typed("b", 1), Typed("l", 1), Typed("T", 1), 1.0, True, "1"):
        s.publish("", exchange="x", mandatory=True, headers={"n": number})
    s.publish("", exchange="x", mandatory=True, headers={"s": b"a"})
    s.publish("", exchange="x", mandatory=True, headers={"v": 0})
    s.publish("", exchange="x", mandatory=True)


@case
def transaction_modes(s: Script) -> None:
    s.call("tx.commit")
    s.call("tx.rollback")
    s.call("confirm.select")
    s.call("tx.select")
    s.call("tx.select")
    s.call("tx.select")
    s.call("confirm.select")


@case
def transaction_errors_come_at_once(s: Script) -> None:
    s.queue("q")
    s.call("tx.select")
    s.publish("q", "lost with the channel")
    s.publish("q", exchange="none")
    s.call("tx.select")
    s.cast("basic.ack", tag=7)
    s.count("q")


@case
def transaction_routes_at_publish(s: Script) -> None:
    s.queue("q")
    s.call("tx.select")
    s.publish("k", "before the binding", "amq.direct", mandatory=True)
    s.bind("q", "amq.direct", "k")
    s.publish("k", "while bound", "amq.direct", mandatory=True)
    s.call("queue.unbind", queue="q", exchange="amq.direct", key="k")
    s.call("tx.commit")
    s.drain("q")
    s.publish("none", "rolled back", mandatory=True)
    s.call("tx.rollback")
    s.call("tx.commit")


@case_for(*BOTH_TYPES)
def transaction_holds_acks(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    fill(s.other(), "q", "ab")
    s.call("tx.select")
    s.get("q")
    s.get("q")
    s.cast("basic.ack", tag=1)
    s.call("tx.rollback")
    s.cast("basic.ack", tag=1)
    s.call("tx.commit")
    s.cast("basic.ack", tag=2)
    s.cast("basic.ack", tag=2)
    await_count(s, "q", 1)
    s.drain("q")


@case_for("reject-publish", "reject-publish-dlx")
def transaction_into_a_full_queue(s: Script, overflow: str) -> None:
    s.queue("q", {"x-max-length": 1, "x-overflow": overflow})
    s.queue("roomy")
    s.call("tx.select")
    for queue in ("q", "q", "roomy"):
        s.publish(queue, "a")
    s.call("tx.commit")
    await_count(s, "q", 1)
    await_count(s, "roomy", 1)


@case
def direct_reply_errors(s: Script) -> None:
    s.consume(REPLY_TO, "c")
    s.publish("none", reply_to=REPLY_TO)
    s.consume(REPLY_TO, "c", no_ack=True)
    s.consume(REPLY_TO, "d", no_ack=True)
    s.consume(REPLY_TO, "c", no_ack=True)
    s.call("basic.cancel", consumer="c")
    s.publish("none", reply_to=REPLY_TO)
    s.get(REPLY_TO)
    s.bind(REPLY_TO, "amq.direct")
    s.call("queue.purge", queue=REPLY_TO)
    s.call("queue.delete", queue=REPLY_TO)
    s.inspect(REPLY_TO)
    s.queue(REPLY_TO)
    s.publish(f"{REPLY_TO}.nobody", mandatory=True)


@case
def direct_reply(s: Script) -> None:
    server = s.other()
    server.queue("q")
    s.consume(REPLY_TO, "", no_ack=True)
    fill(s, "q", "a", reply_to=REPLY_TO)
    address = server.get("q", no_ack=True).properties["reply_to"]
    server.inspect(address)
    server.call("confirm.select")
    server.publish(address, "reply", mandatory=True)
    server.publish(address, "only the default exchange knows it", "amq.direct", mandatory=True)
    s.receive()
    s.close_channel()
    await_gone(server, "queue", address)
    server.queue(address)
    server.call("confirm.select")
    server.publish(address, "too late, and not returned", mandatory=True)


@case
def nack_from_one_of_several_queues(s: Script) -> None:
    s.queue("q")
    s.queue("full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    s.call("confirm.select")
    s.publish("full", "a", mandatory=True, headers={"CC": ["q"]})
    s.publish("full", "b", mandatory=True)
    s.drain("q")


@case
def exchanges_in_a_cycle(s: Script) -> None:
    s.queue("q")
    for name in "xy":
        s.exchange(name, "fanout")
        s.bind("q", name)
    for source, destination in (("x", "y"), ("y", "x"), ("x", "x")):
        s.call("exchange.bind", source=source, destination=destination)
    s.call("confirm.select")
    s.publish("", "once", "x")
    s.drain("q")
