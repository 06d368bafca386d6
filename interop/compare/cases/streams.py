"""Queues of type `stream`."""

from typing import Any

from interop.compare.cases import table
from interop.compare.cases.publishing import EVERY_PROPERTY, EVERY_TYPE
from interop.compare.cases.table import case, case_for
from interop.compare.codec import Typed
from interop.compare.script import Script

# Each offset, and how many of three stored messages it reaches.
OFFSETS: dict[str, tuple[Any, int]] = {
    "first": ("first", 3),
    "first, as bytes": (b"first", 3),
    "last": ("last", 1),
    "next": ("next", 0),
    "age": ("1h", 3),
    "zero": (0, 3),
    "byte": (Typed("b", 1), 2),
    "long": (Typed("l", 2), 1),
    "end": (3, 0),
    "negative": (-1, 3),
    "past time": (Typed("T", 0), 3),
    "future time": (Typed("T", 2**32), 0),
}


def stream(s: Script, bodies: str = "", prefetch: int = 10) -> None:
    s.queue("q", {"x-queue-type": "stream"})
    fill(s, bodies)
    s.call("basic.qos", count=prefetch)


def fill(s: Script, bodies: str, **properties: Any) -> None:
    table.fill(s, "q", bodies, **{"delivery_mode": 2} | properties)


@case_for(*OFFSETS)
def stream_offset(s: Script, name: str) -> None:
    offset, reached = OFFSETS[name]
    stream(s, "abc")
    s.consume("q", "c", {"x-stream-offset": offset})
    fill(s, "d")
    s.receive(reached + 1)


@case
def bad_stream_offsets(s: Script) -> None:
    stream(s)
    for offset in ("5", "1d", "0s"):
        s.ask("basic.qos", count=1)
        s.consume("q", "c", {"x-stream-offset": offset})


@case
def offset_past_the_end_waits(s: Script) -> None:
    stream(s, "a")
    s.consume("q", "c", {"x-stream-offset": 3})
    fill(s, "bcd")
    s.receive()


@case
def what_streams_refuse(s: Script) -> None:
    stream(s)
    s.consume("q", "c", no_ack=True)
    s.consume("q", "c", no_ack=True)
    s.consume("q", "c")
    s.get("q")
    s.call("queue.purge", queue="q")


@case
def any_answer_frees_stream_prefetch(s: Script) -> None:
    stream(s, "abcde", prefetch=1)
    s.consume("q", "c", {"x-stream-offset": "first"})
    s.receive()
    s.silence()
    s.cast("basic.nack", tag=1, requeue=True)
    s.receive()
    s.cast("basic.reject", tag=2)
    s.receive()
    s.call("basic.recover", requeue=True)
    s.receive()


@case_for("matching", "also unfiltered")
def stream_filter(s: Script, mode: str) -> None:
    stream(s)
    unfiltered = mode == "also unfiltered"
    s.consume("q", "c", {"x-stream-filter": ["a", "b"], "x-stream-match-unfiltered": unfiltered})
    fill(s, "-")
    for value in "zazb":
        fill(s, value, headers={"x-stream-filter-value": value})
    s.receive(2 + unfiltered)


@case
def stream_keeps_properties(s: Script) -> None:
    stream(s)
    s.consume("q", "c")
    fill(s, "a", **{key: value for key, value in EVERY_PROPERTY.items() if key != "cluster_id"})
    fill(s, "b", headers={key: value for key, value in EVERY_TYPE.items() if key not in "DxAF"})
    s.receive(2)


@case
def stream_converts_to_amqp_1_0_and_back(s: Script) -> None:
    stream(s)
    s.consume("q", "c")
    table.fill(s, "q", "a", cluster_id="z", headers={key: EVERY_TYPE[key] for key in "xAF"})
    s.receive()
