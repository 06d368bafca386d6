"""Which policy a queue gets, and whether that or its own argument wins."""

from interop.compare.cases.table import BOTH_TYPES, await_count, case, case_for, fill
from interop.compare.script import Script, Table

# For each key that only some types of queue have, a value.
PARTICULAR: Table = {
    "dead-letter-strategy": "at-most-once",
    "delivery-limit": 5,
    "initial-cluster-size": 1,
    "max-age": "1h",
    "max-in-memory-bytes": 5,
    "max-in-memory-length": 5,
    "queue-master-locator": "client-local",
    "queue-mode": "lazy",
    "queue-version": 2,
    "stream-filter-size-bytes": 32,
    "stream-max-segment-size-bytes": 100_000,
    "target-group-size": 1,
}
VALUES: dict[str, list[object]] = {
    "expires": [0, 1, 315_360_000_001],
    "message-ttl": [-1, 0, 315_360_000_001],
    "initial-cluster-size": [-1, 0],
    "stream-filter-size-bytes": [15, 16, 255, 256],
    "stream-max-segment-size-bytes": [0, 3_000_000_000, 3_000_000_001],
    "queue-master-locator": ["min-masters", "least-leaders", "balanced", "random", "here"],
    "target-group-size": [0, 1],
}


def policy(s: Script, name: str, definition: Table, priority: int = 0) -> None:
    s.put(
        f"policies/%2F/{name}", {"pattern": "^q$", "definition": definition, "priority": priority}
    )


@case_for(*BOTH_TYPES)
def policy_with_a_foreign_key_is_passed_over(s: Script, kind: str) -> None:
    policy(s, "plain", {"max-length": 2})
    for key, value in PARTICULAR.items():
        policy(s, "particular", {"max-length": 1, key: value}, priority=1)
        s.queue("q", {"x-queue-type": kind})
        fill(s, "q", "abc")
        s.drain("q")
        s.ask("queue.delete", queue="q")


@case_for(*BOTH_TYPES)
def policy_against_argument(s: Script, kind: str) -> None:
    policy(s, "p", {"max-length": 1, "overflow": "reject-publish", "dead-letter-routing-key": "no"})
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    s.queue("dead")
    s.queue("q", {"x-queue-type": kind, "x-max-length": 9, "x-overflow": "drop-head"} | to_dead)
    fill(s, "q", "abc")
    await_count(s, "dead", 2 if kind == "classic" else 0)
    s.drain("q")


@case
def policy_values(s: Script) -> None:
    for key, values in VALUES.items():
        for value in values:
            policy(s, "p", {key: value})
