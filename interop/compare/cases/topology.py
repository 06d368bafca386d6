"""Declaring, binding and deleting."""

from interop.compare.cases.table import (
    ALL_TYPES,
    BOTH_TYPES,
    await_count,
    await_gone,
    case,
    case_for,
    fill,
)
from interop.compare.script import Script


@case
def queue_flags_must_match(s: Script) -> None:
    s.queue("q")
    s.queue("q", durable=False)
    s.queue("q", auto_delete=True)
    s.queue("q", exclusive=True)
    s.queue("q", {"x-max-length": 1}, durable=False, auto_delete=True)
    s.queue("q", {"x-max-length": -1}, durable=False, passive=True)


@case_for("quorum", "stream")
def replicated_queue_flags(s: Script, kind: str) -> None:
    arguments = {"x-queue-type": kind}
    s.queue("q", arguments, durable=False)
    s.queue("q", arguments, exclusive=True)
    s.queue("q", arguments, auto_delete=True)
    s.queue("q", arguments, durable=False, exclusive=True, auto_delete=True)
    s.queue("", arguments)


@case
def exchange_flags_must_match(s: Script) -> None:
    s.exchange("x", "direct")
    s.exchange("x", "topic", durable=True)
    s.exchange("x", "direct", durable=True, auto_delete=True)
    s.exchange("x", "direct", auto_delete=True, internal=True)
    s.exchange("x", "direct", internal=True)
    s.exchange("x", "direct", {"alternate-exchange": "y"})
    s.exchange("x", "direct", {"other": 1})
    s.exchange("x", "nonsense", durable=True, passive=True)
    s.exchange("x", "nonsense")


@case
def bad_exchanges(s: Script) -> None:
    for kind in ("nonsense", "Direct"):
        s.exchange("x", kind)
    s.exchange("x", "direct", {"alternate-exchange": 5})


@case
def reserved_names(s: Script) -> None:
    s.queue("amq.q")
    s.inspect("amq.q")
    s.call("queue.delete", queue="amq.q")
    s.exchange("amq.x", "direct")
    s.call("exchange.declare", exchange="amq.direct", type="direct")
    s.call("exchange.delete", exchange="amq.direct")
    s.call("exchange.delete", exchange="amq.x")


@case
def default_exchange_is_fixed(s: Script) -> None:
    s.queue("q")
    s.exchange("", "direct")
    s.exchange("", "direct", passive=True)
    s.call("exchange.delete", exchange="")
    s.bind("q", "", "q")
    s.call("queue.unbind", queue="q", exchange="", key="q")
    s.call("exchange.bind", source="", destination="amq.direct")
    s.call("exchange.bind", source="amq.direct", destination="")


@case
def missing_things(s: Script) -> None:
    s.queue("q")
    s.inspect("none")
    s.exchange("none", "direct", passive=True)
    s.get("none")
    s.consume("none", "c")
    s.call("queue.purge", queue="none")
    s.call("queue.delete", queue="none")
    s.call("exchange.delete", exchange="none")
    s.publish("q", exchange="none")
    for verb in ("bind", "unbind"):
        for queue, exchange in (("none", "amq.direct"), ("q", "none"), ("none", "none")):
            s.call(f"queue.{verb}", queue=queue, exchange=exchange)
        for source, destination in (("none", "amq.direct"), ("amq.direct", "none"), ("a", "b")):
            s.call(f"exchange.{verb}", source=source, destination=destination)
    s.call("queue.unbind", queue="q", exchange="amq.direct", key="never bound")


@case
def empty_name_is_the_last_queue(s: Script) -> None:
    s.get("")
    s.call("queue.purge")
    s.call("queue.delete")
    s.bind("", "amq.direct")
    s.inspect("")
    s.queue("q")
    s.bind("", "amq.direct")
    s.publish("q", "the key was the queue's name", "amq.direct", mandatory=True)
    await_count(s, "q", 1)
    s.get("", no_ack=True)
    s.inspect("")
    s.queue("", exclusive=True)
    s.call("queue.delete")
    s.inspect("q")


@case
def line_breaks_leave_names(s: Script) -> None:
    s.queue("a\r\nb")
    s.inspect("a\nb")
    s.exchange("x\ny", "direct")
    s.exchange("x\ry", "direct", passive=True)
    s.bind("a\nb", "x\ny", "k\n")
    s.publish("k", "stripped key", "xy", mandatory=True)
    s.publish("k\n", "exact key", "xy", mandatory=True)
    s.publish("a\nb", "queue's name as a key", mandatory=True)
    s.publish("k\n", "exchange's name", "x\ny")
    s.get("a\nb")
    s.consume("a\nb", "c")
    s.call("queue.purge", queue="a\nb")
    s.call("queue.delete", queue="a\nb")
    s.call("exchange.delete", exchange="x\ny")
    s.exchange("xy", "direct", passive=True)


@case
def long_texts_are_cut(s: Script) -> None:
    s.inspect("n" * 255)


@case
def exclusive_queue_is_locked(s: Script) -> None:
    s.queue("q", exclusive=True)
    s.queue("q", exclusive=True, durable=False)
    s.queue("q")
    other = s.other()
    other.queue("q", exclusive=True)
    other.inspect("q")
    other.bind("q", "amq.direct")
    other.call("queue.unbind", queue="q", exchange="amq.direct")
    s.bind("q", "amq.direct")
    other.call("queue.unbind", queue="q", exchange="amq.direct")
    other.get("q")
    other.consume("q", "c")
    other.call("queue.purge", queue="q")
    other.call("queue.delete", queue="q")
    fill(other, "q", "a")
    s.inspect("q")
    s.disconnect()
    await_gone(other, "queue", "q")


@case
def auto_delete(s: Script) -> None:
    s.exchange("x", "fanout", auto_delete=True)
    s.exchange("upstream", "fanout", auto_delete=True)
    s.call("exchange.bind", source="upstream", destination="x")
    s.queue("q", auto_delete=True)
    s.bind("q", "x")
    s.get("q")
    s.consume("q", "c")
    s.call("basic.cancel", consumer="c")
    await_gone(s, "queue", "q")
    await_gone(s, "exchange", "x")
    await_gone(s, "exchange", "upstream")


@case
def exchange_in_use(s: Script) -> None:
    s.exchange("x", "fanout")
    s.exchange("y", "fanout")
    s.call("exchange.bind", source="x", destination="y")
    s.call("exchange.delete", exchange="x", if_unused=True)
    s.call("exchange.delete", exchange="y", if_unused=True)
    s.call("exchange.delete", exchange="x", if_unused=True)


@case_for(*ALL_TYPES)
def conditional_delete(s: Script, kind: str) -> None:
    other = s.other()
    for conditions in (["if_empty"], ["if_unused"], ["if_empty", "if_unused"]):
        s.queue("q", {"x-queue-type": kind})
        other.call("basic.qos", count=1)
        other.consume("q", "c")
        fill(s, "q", "ab")
        s.call("queue.delete", queue="q", **dict.fromkeys(conditions, True))
        other.disconnect()
        s.ask("queue.delete", queue="q")


@case_for(*BOTH_TYPES)
def counts_leave_out_unacked(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    fill(s, "q", "abcd")
    s.get("q")
    s.get("q", no_ack=True)
    s.count("q")
    s.call("queue.purge", queue="q")
    fill(s, "q", "ef")
    s.call("queue.delete", queue="q")
    s.cast("basic.ack", tag=1)


@case
def headers_binding_arguments(s: Script) -> None:
    s.queue("q")
    for match in ("some", 1, None):
        s.bind("q", "amq.headers", "", {"x-match": match})
    s.bind("q", "amq.direct", "", {"x-match": "some"})
    s.call("queue.unbind", queue="q", exchange="amq.headers", arguments={"x-match": "some"})


@case
def binding_identity(s: Script) -> None:
    s.queue("q")
    s.bind("q", "amq.direct", "k", {"a": 1, "b": 2})
    s.call("queue.unbind", queue="q", exchange="amq.direct", key="k")
    s.publish("k", "still bound", "amq.direct", mandatory=True)
    s.call("queue.unbind", queue="q", exchange="amq.direct", key="k", arguments={"b": 2, "a": 1})
    s.publish("k", "unbound", "amq.direct", mandatory=True)
