"""Which arguments each type of queue takes, and how they are compared."""

from typing import Any

from interop.compare.cases.table import ALL_TYPES, case, case_for
from interop.compare.codec import Typed
from interop.compare.script import Script, Table

GOOD: Table = {
    "x-expires": 100_000,
    "x-message-ttl": 1000,
    "x-dead-letter-exchange": "dlx",
    "x-dead-letter-strategy": "at-most-once",
    "x-max-length": 5,
    "x-max-length-bytes": 5,
    "x-max-in-memory-length": 5,
    "x-max-in-memory-bytes": 5,
    "x-max-priority": 5,
    "x-overflow": "reject-publish",
    "x-queue-mode": "lazy",
    "x-queue-version": 2,
    "x-single-active-consumer": True,
    "x-quorum-initial-group-size": 1,
    "x-delivery-limit": 5,
    "x-max-age": "1h",
    "x-stream-max-segment-size-bytes": 100_000,
    "x-stream-filter-size-bytes": 32,
    "x-initial-cluster-size": 1,
    "x-queue-leader-locator": "balanced",
    "x-queue-master-locator": "client-local",
    "x-consumer-timeout": 100_000,
    "x-ha-policy": "all",
    "x-unknown": 1,
}
EVERY_TYPE: list[Any] = [
    *(Typed(letter, 5) for letter in "bBsuIilTfd"),
    *(Typed("D", (1, 50)), True, "5", b"5", None, [1], {}),
]
TOO_LONG_MS = Typed("l", 315_360_000_001)
# For each argument, a type of queue that takes it, and values on both sides of the line.
VALUES: dict[str, tuple[str, list[Any]]] = {
    "x-max-length": ("classic", [*EVERY_TYPE, -1, 0, Typed("l", 2**62)]),
    "x-max-length-bytes": ("classic", [-1, 0, "5"]),
    "x-expires": ("classic", [0, -1, "5", Typed("l", 315_360_000_000), TOO_LONG_MS]),
    "x-message-ttl": ("classic", [0, -1, "5", TOO_LONG_MS]),
    "x-max-priority": ("classic", [0, -1, 255, 256, "5"]),
    "x-dead-letter-exchange": ("classic", ["", 5, b"x", None]),
    "x-dead-letter-routing-key": ("classic", ["k", 5]),
    "x-overflow": ("classic", ["drop-head", "reject-publish-dlx", "nonsense", 5]),
    "x-queue-mode": ("classic", ["default", "nonsense", 5]),
    "x-queue-version": ("classic", [0, 1, 3, "2"]),
    "x-single-active-consumer": ("classic", [False, 1, "true"]),
    "x-consumer-timeout": ("classic", [0, -1, "5"]),
    "x-queue-type": ("classic", ["nonsense", "", "Classic", "undefined", 5, None]),
    "x-dead-letter-strategy": ("quorum", ["at-least-once", "nonsense", 5]),
    "x-quorum-initial-group-size": ("quorum", [0, -1, 3]),
    "x-queue-leader-locator": ("quorum", ["client-local", "random", "least-leaders", "here", 5]),
    "x-delivery-limit": ("quorum", [0, -1, -5, "5"]),
    "x-max-age": ("stream", ["1Y", "1M", "1D", "1m", "1s", "1d", "0s", "5", "1.5h", 5]),
    "x-stream-filter-size-bytes": ("stream", [15, 16, 255, 256]),
    "x-stream-max-segment-size-bytes": ("stream", [-1, Typed("l", 3_000_000_001)]),
}
REDECLARES: list[tuple[Table, Table]] = [
    ({"x-max-length": 5}, {"x-max-length": 6}),
    ({"x-max-length": Typed("B", 5)}, {"x-max-length": Typed("l", 5)}),
    ({"x-max-length": Typed("s", 5)}, {"x-max-length": Typed("l", 6)}),
    ({}, {"x-max-length": Typed("l", 5)}),
    ({}, {"x-max-length": -1}),
    ({}, {"x-dead-letter-exchange": "é"}),
    ({"x-dead-letter-exchange": "a"}, {"x-dead-letter-exchange": "b"}),
    ({}, {"x-single-active-consumer": False}),
    ({}, {"x-overflow": "drop-head"}),
    ({}, {"x-queue-type": "classic"}),
    ({"x-queue-type": "classic"}, {}),
    ({}, {"x-queue-type": "quorum"}),
    ({"x-queue-type": "quorum"}, {}),
    ({"x-queue-type": "stream"}, {"x-queue-type": "quorum"}),
    ({}, {"x-queue-type": "quorum", "x-max-length": 3}),
]


@case_for(*ALL_TYPES)
def arguments_taken_and_compared(s: Script, kind: str) -> None:
    for key, value in GOOD.items():
        if s.queue("q", {"x-queue-type": kind, key: value}).name == "queue.declare-ok":
            s.queue("q", {"x-queue-type": kind})
            s.ask("queue.delete", queue="q")


@case_for(*VALUES)
def argument_values(s: Script, key: str) -> None:
    kind, values = VALUES[key]
    for value in values:
        s.queue("q", {"x-queue-type": kind, key: value})
        s.ask("queue.delete", queue="q")


@case
def arguments_at_redeclare(s: Script) -> None:
    for first, second in REDECLARES:
        s.queue("q", first)
        s.queue("q", second)
        s.ask("queue.delete", queue="q")


@case
def values_are_checked_before_keys_and_flags(s: Script) -> None:
    arguments = {"x-queue-type": "quorum", "x-max-priority": 3}
    s.queue("q", arguments | {"x-expires": 0}, durable=False)
    s.queue("q", arguments, durable=False)
