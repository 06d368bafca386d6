"""The table of cases, and what several of them need."""

import time
from collections.abc import Callable
from typing import Any

from interop.compare.script import Script

CASES: dict[str, Callable[[Script], None]] = {}
BOTH_TYPES = ("classic", "quorum")
ALL_TYPES = (*BOTH_TYPES, "stream")

_PATIENCE_SECONDS = 5


def case(function: Callable[[Script], None]) -> None:
    CASES[function.__name__] = function


def case_for(*variants: Any) -> Callable[[Callable[[Script, Any], None]], None]:
    """Makes a case of each variant, which the function gets as its second argument."""

    def register(function: Callable[[Script, Any], None]) -> None:
        def bound(variant: Any) -> Callable[[Script], None]:
            return lambda script: function(script, variant)

        for variant in variants:
            label = variant if isinstance(variant, str) else ",".join(variant)
            CASES[f"{function.__name__}[{label}]"] = bound(variant)

    return register


def fill(s: Script, queue: str, bodies: str, **properties: Any) -> None:
    """Publishes one confirmed message for each letter."""
    s.ask("confirm.select")
    for body in bodies:
        s.publish(queue, body, **properties)


def await_count(s: Script, queue: str, messages: int) -> None:
    """RabbitMQ requeues and dead-letters in the background: waits for that to have happened."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while s.length(queue) != messages and time.monotonic() < deadline:
        time.sleep(0.002)
    s.count(queue)


def await_gone(s: Script, kind: str, name: str) -> None:
    """Waits for a `queue` or an `exchange` to delete itself."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    fields = {kind: name, "passive": True}
    while time.monotonic() < deadline:
        if s.ask(f"{kind}.declare", **fields).fields.get("code") == 404:
            break
        time.sleep(0.002)
    s.call(f"{kind}.declare", **fields)


def reject_next(s: Script, queue: str, *, requeue: bool = False) -> None:
    s.cast("basic.reject", tag=s.get(queue).fields.get("tag", 0), requeue=requeue)
