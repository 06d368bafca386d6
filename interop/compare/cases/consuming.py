"""Consumers, acknowledgements and requeueing."""

from interop.compare.cases.table import (
    ALL_TYPES,
    BOTH_TYPES,
    await_count,
    case,
    case_for,
    fill,
    reject_next,
)
from interop.compare.script import Script

QUORUM = {"x-queue-type": "quorum"}


@case
def unknown_delivery_tags(s: Script) -> None:
    s.queue("q")
    s.cast("basic.ack", tag=0, multiple=True)
    s.cast("basic.ack", tag=0)
    s.cast("basic.ack", tag=9, multiple=True)
    s.cast("basic.nack", tag=9)
    s.cast("basic.reject", tag=9)
    fill(s, "q", "abc")
    s.get("q", no_ack=True)
    s.cast("basic.ack", tag=1)
    s.get("q")
    s.get("q")
    s.cast("basic.ack", tag=2)
    s.cast("basic.ack", tag=2, multiple=True)
    await_count(s, "q", 1)
    s.get("q")
    s.cast("basic.ack", tag=5, multiple=True)
    await_count(s, "q", 1)


@case
def consumer_tags(s: Script) -> None:
    s.queue("q")
    s.call("basic.cancel", consumer="never used")
    s.consume("q", "")
    s.consume("q", "c")
    s.inspect("q")
    s.consume("none", "c")


@case_for(*ALL_TYPES)
def consumer_arguments(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    for key, value in (
        ("x-priority", -5),
        ("x-priority", "5"),
        ("x-stream-offset", "first"),
        ("x-stream-filter", "a"),
        ("x-stream-match-unfiltered", True),
        ("x-cancel-on-ha-failover", True),
        ("x-consumer-timeout", "soon"),
        ("x-unknown", 1),
    ):
        s.ask("basic.qos", count=1)
        s.consume("q", "c", {key: value})
        s.ask("basic.cancel", consumer="c")


@case_for(*ALL_TYPES)
def exclusive_consumer(s: Script, kind: str) -> None:
    other = s.other()
    s.queue("q", {"x-queue-type": kind})
    s.call("basic.qos", count=1)
    s.consume("q", "first", exclusive=True)
    other.call("basic.qos", count=1)
    other.consume("q", "second")
    other.get("q")
    s.call("basic.cancel", consumer="first")
    s.consume("q", "plain")
    s.consume("q", "late", exclusive=True)


@case_for(*ALL_TYPES)
def deleting_a_queue_cancels(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    s.call("basic.qos", count=1)
    s.consume("q", "c")
    s.other().call("queue.delete", queue="q")
    s.receive()


@case_for(*BOTH_TYPES)
def consumer_priorities(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    s.call("basic.qos", count=2)
    s.consume("q", "low", {"x-priority": -1})
    s.consume("q", "plain-1")
    s.consume("q", "plain-2")
    s.consume("q", "high", {"x-priority": 1})
    for body in "abcdefg":
        fill(s, "q", body)
        s.receive()


@case_for(*BOTH_TYPES)
def single_active_consumer(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind, "x-single-active-consumer": True})
    s.consume("q", "first")
    s.consume("q", "second")
    s.consume("q", "third")
    fill(s, "q", "ab")
    s.receive(2)
    s.call("basic.cancel", consumer="first")
    fill(s, "q", "c")
    s.receive()
    s.get("q")
    s.consume("q", "sole", exclusive=True)


@case_for(*BOTH_TYPES)
def single_active_consumer_with_priorities(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind, "x-single-active-consumer": True})
    s.consume("q", "first")
    s.consume("q", "second")
    fill(s, "q", "a")
    s.receive()
    s.consume("q", "high", {"x-priority": 5})
    fill(s, "q", "b")
    if kind == "quorum":
        s.silence()
    s.cast("basic.ack", tag=1)
    s.receive()
    s.cast("basic.ack", multiple=True)
    s.call("basic.cancel", consumer="high")
    fill(s, "q", "c")
    s.receive()


@case_for(*ALL_TYPES)
def shared_prefetch(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    fill(s, "q", "abc")
    s.call("basic.qos", count=1, shared=True)
    s.consume("q", "c")
    if kind == "classic":
        s.receive()
        s.silence()
        s.call("basic.qos", count=2, shared=True)
        s.receive()
        s.silence()


@case
def shared_prefetch_after_a_quorum_consumer(s: Script) -> None:
    s.queue("q", QUORUM)
    s.consume("q", "c")
    s.call("basic.qos", count=1, shared=True)
    fill(s, "q", "ab")
    s.receive()
    s.silence(0.5)


@case_for(*BOTH_TYPES)
def what_a_prefetch_leaves_alone(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    fill(s, "q", "abcdef")
    s.call("basic.qos", count=1)
    s.get("q")
    s.get("q")
    s.consume("q", "c")
    s.receive()
    s.call("basic.qos", count=2)
    s.silence()
    s.consume("q", "d", no_ack=True)
    s.receive(3)


@case
def quorum_consumer_without_a_prefetch(s: Script) -> None:
    s.queue("q", QUORUM)
    for _ in range(2100):
        s.connection().send(s.channel, "basic.publish", key="q")
        s.connection().send_content(s.channel, b"", {})
    await_count(s, "q", 2100)
    s.consume("q", "c")
    await_count(s, "q", 100)
    s.count("q")


@case
def one_prefetch_replaces_the_other(s: Script) -> None:
    s.queue("q")
    fill(s, "q", "abcdef")
    s.call("basic.qos", count=1, shared=True)
    s.call("basic.qos", count=3)
    s.consume("q", "c")
    s.receive(3)
    s.silence()
    s.close_channel()
    s.call("basic.qos", count=1)
    s.call("basic.qos", count=3, shared=True)
    s.consume("q", "c")
    s.receive()
    s.silence()


@case_for(*BOTH_TYPES)
def ways_to_requeue(s: Script, kind: str) -> None:
    s.queue("q", {"x-queue-type": kind})
    fill(s, "q", "a", headers={"z": 1, "a": 2})
    reject_next(s, "q", requeue=True)
    await_count(s, "q", 1)
    s.get("q")
    s.cast("basic.nack", tag=2, requeue=True)
    await_count(s, "q", 1)
    s.get("q")
    s.call("basic.recover", requeue=True)
    await_count(s, "q", 1)
    s.get("q")
    s.close_channel()
    await_count(s, "q", 1)
    s.consume("q", "c")
    s.receive()
    s.call("basic.cancel", consumer="c")
    s.count("q")
    s.disconnect()
    await_count(s, "q", 1)
    s.drain("q")


@case_for("classic", "quorum", "unlimited")
def place_of_a_requeued_message(s: Script, kind: str) -> None:
    unlimited = QUORUM | {"x-delivery-limit": -1}
    s.queue("q", unlimited if kind == "unlimited" else {"x-queue-type": kind})
    fill(s, "q", "abcde")
    for _ in range(4):
        s.get("q")
    s.cast("basic.reject", tag=4, requeue=True)
    s.cast("basic.reject", tag=1, requeue=True)
    s.cast("basic.nack", tag=3, multiple=True, requeue=True)
    await_count(s, "q", 5)
    for _ in range(3):
        s.get("q")
    s.close_channel()
    await_count(s, "q", 5)
    s.drain("q")


@case
def delivery_count_from_a_client(s: Script) -> None:
    s.queue("q", QUORUM)
    fill(s, "q", "a", headers={"x-delivery-count": 7})
    reject_next(s, "q", requeue=True)
    await_count(s, "q", 1)
    s.drain("q")


@case_for(*BOTH_TYPES)
def message_priorities(s: Script, kind: str) -> None:
    s.queue("q", QUORUM if kind == "quorum" else {"x-max-priority": 5})
    for priorities in ("0159547969", "99990", "90909090", "0", "9", "9990"):
        fill(s, "q", "-")
        for priority in priorities:
            s.publish("q", priority, priority=int(priority))
        s.drain("q")


@case
def max_priority_of_zero(s: Script) -> None:
    s.queue("q", {"x-max-priority": 0})
    for priority in "012":
        fill(s, "q", priority, priority=int(priority))
    s.drain("q")
