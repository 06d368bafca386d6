"""Expiry, length limits and dead letters."""

from itertools import product

from interop.compare.cases.table import (
    BOTH_TYPES,
    await_count,
    case,
    case_for,
    fill,
    reject_next,
)
from interop.compare.codec import Typed
from interop.compare.script import Script, Table

OVERFLOWS = ("drop-head", "reject-publish", "reject-publish-dlx")
AT_LEAST_ONCE = {
    "x-queue-type": "quorum",
    "x-overflow": "reject-publish",
    "x-dead-letter-strategy": "at-least-once",
    "x-dead-letter-exchange": "amq.direct",
}


def dead_lettering(s: Script, kind: str, arguments: Table | None = None) -> None:
    """Declares `q`, whose dead letters go to `dead`."""
    s.exchange("dlx", "fanout")
    s.queue("dead")
    s.bind("dead", "dlx")
    s.queue("q", {"x-queue-type": kind, "x-dead-letter-exchange": "dlx"} | (arguments or {}))


def expect_dead(s: Script, count: int) -> None:
    await_count(s, "dead", count)
    s.drain("dead")


@case_for(*product(BOTH_TYPES, ("own keys", "new key")))
def death_headers(s: Script, variant: tuple[str, str]) -> None:
    kind, keys = variant
    dead_lettering(s, kind, {"x-dead-letter-routing-key": "new"} if keys == "new key" else {})
    s.bind("q", "amq.direct", "k")
    fill(s, "q", "a")
    headers = {"z": 1, "CC": ["c"], "BCC": ["b"], "a": 2}
    s.publish("k", "b", "amq.direct", headers=headers, expiration="600000")
    reject_next(s, "q")
    reject_next(s, "q")
    expect_dead(s, 2)


@case
def dead_letters_route_by_all_their_keys(s: Script) -> None:
    s.exchange("dlx", "direct")
    s.queue("q", {"x-dead-letter-exchange": "dlx"})
    for key in ("b", "c"):
        s.queue(key)
        s.bind(key, "dlx", f"key-{key}")
    fill(s, "q", "a", headers={"CC": ["key-c"], "BCC": ["key-b"]})
    reject_next(s, "q")
    await_count(s, "c", 1)
    await_count(s, "b", 1)


@case
def delivery_count_between_quorum_queues(s: Script) -> None:
    s.queue("dead", {"x-queue-type": "quorum"})
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    s.queue("q", {"x-queue-type": "quorum"} | to_dead)
    fill(s, "q", "a")
    reject_next(s, "q")
    expect_dead(s, 1)


@case
def repeated_deaths(s: Script) -> None:
    to = {"x-dead-letter-exchange": ""}
    s.queue("work", to | {"x-dead-letter-routing-key": "retry"})
    s.queue("retry", to | {"x-dead-letter-routing-key": "work", "x-message-ttl": 1})
    fill(s, "work", "a", expiration="600000")
    for _ in range(2):
        reject_next(s, "work")
        await_count(s, "work", 1)
    s.drain("work")


@case
def deaths_from_a_client(s: Script) -> None:
    dead_lettering(s, "classic")
    death = {"count": Typed("l", 5), "reason": "rejected", "queue": "q", "exchange": ""}
    first = {"x-first-death-queue": "elsewhere", "x-last-death-queue": "elsewhere"}
    fill(s, "q", "a", headers={"x-death": [death, death | {"queue": "elsewhere"}]} | first)
    fill(s, "q", "b", headers={"x-death": "nonsense"})
    reject_next(s, "q")
    reject_next(s, "q")
    expect_dead(s, 2)


@case_for(*BOTH_TYPES)
def cycle_without_rejection(s: Script, kind: str) -> None:
    dead_lettering(s, kind, {"x-message-ttl": 1})
    s.bind("q", "dlx")
    fill(s, "q", "a")
    await_count(s, "dead", 1)
    s.silence()
    s.count("q")
    s.drain("dead")


@case
def cycle_after_an_old_rejection(s: Script) -> None:
    dead_lettering(s, "classic", {"x-message-ttl": 1})
    s.bind("q", "dlx")
    s.queue("first", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"})
    fill(s, "first", "a")
    reject_next(s, "first")
    await_count(s, "dead", 1)
    s.silence()
    s.count("q")
    s.drain("dead")


@case_for(*BOTH_TYPES)
def expiry_reaches_only_the_head(s: Script, kind: str) -> None:
    dead_lettering(s, kind)
    fill(s, "q", "a")
    fill(s, "q", "b", expiration="1")
    s.silence(0.05)
    s.count("q")
    s.note(f"got {s.ask('basic.get', queue='q').body!r}")
    expect_dead(s, 1)


@case
def expiry_behind_a_higher_priority(s: Script) -> None:
    dead_lettering(s, "classic", {"x-max-priority": 5})
    fill(s, "q", "a", priority=5)
    fill(s, "q", "b", priority=1, expiration="1")
    s.silence()
    s.count("q")


@case_for(*BOTH_TYPES)
def zero_ttl(s: Script, kind: str) -> None:
    dead_lettering(s, kind, {"x-message-ttl": 0})
    fill(s, "q", "a")
    expect_dead(s, 1)
    s.consume("q", "c")
    fill(s, "q", "b")
    s.receive()
    s.silence()
    s.cast("basic.nack", multiple=True, requeue=True)
    expect_dead(s, 1)


@case_for(*BOTH_TYPES)
def purge_and_delete_make_no_dead_letters(s: Script, kind: str) -> None:
    dead_lettering(s, kind)
    fill(s, "q", "ab")
    s.call("queue.purge", queue="q")
    fill(s, "q", "c")
    s.call("queue.delete", queue="q")
    s.silence()
    s.count("dead")


@case
def unused_queue_expires(s: Script) -> None:
    s.queue("q", {"x-expires": 50})
    s.silence(1)  # asking would count as use
    s.inspect("q")


@case_for(*product(BOTH_TYPES, OVERFLOWS))
def length_limit(s: Script, variant: tuple[str, str]) -> None:
    kind, overflow = variant
    dead_lettering(s, kind, {"x-max-length": 2, "x-overflow": overflow})
    fill(s, "q", "abcde")
    s.get("q")
    s.get("q")
    s.silence()
    fill(s, "q", "fg")
    s.cast("basic.nack", multiple=True, requeue=True)
    s.silence()
    s.drain("q")
    s.drain("dead")


@case_for(*product(BOTH_TYPES, OVERFLOWS))
def zero_length(s: Script, variant: tuple[str, str]) -> None:
    kind, overflow = variant
    dead_lettering(s, kind, {"x-max-length": 0, "x-overflow": overflow})
    s.consume("q", "c")
    fill(s, "q", "a")
    s.silence()
    s.call("basic.cancel", consumer="c")
    fill(s, "q", "b")
    s.silence()
    s.drain("q")
    s.drain("dead")


@case_for(*product(BOTH_TYPES, OVERFLOWS))
def byte_limit(s: Script, variant: tuple[str, str]) -> None:
    kind, overflow = variant
    dead_lettering(s, kind, {"x-max-length-bytes": 4, "x-overflow": overflow})
    s.call("confirm.select")
    for body in ("aa", "bb", "", "ccccc", "d"):
        s.publish("q", body)
    s.silence()
    s.drain("q")
    s.drain("dead")


@case_for(*BOTH_TYPES)
def length_limit_with_priorities(s: Script, kind: str) -> None:
    dead_lettering(
        s, kind, {"x-max-length": 2} | ({"x-max-priority": 9} if kind == "classic" else {})
    )
    s.call("confirm.select")
    for priority in (1, 9, 8, 2, 7):
        s.publish("q", str(priority), priority=priority)
    expect_dead(s, 3)


@case_for("0", "1")
def delivery_limit(s: Script, limit: str) -> None:
    dead_lettering(s, "quorum", {"x-delivery-limit": int(limit)})
    fill(s, "q", "a")
    for _ in range(int(limit) + 1):
        await_count(s, "q", 1)
        reject_next(s, "q", requeue=True)
    expect_dead(s, 1)


@case
def default_delivery_limit(s: Script) -> None:
    dead_lettering(s, "quorum")
    fill(s, "q", "a")
    s.consume("q", "c")
    for _ in range(21):
        s.receive()
        s.cast("basic.nack", multiple=True, requeue=True)
    expect_dead(s, 1)


@case
def dead_letter_forgets_its_deliveries(s: Script) -> None:
    dead_lettering(s, "quorum")
    fill(s, "q", "a")
    reject_next(s, "q", requeue=True)
    await_count(s, "q", 1)
    reject_next(s, "q")
    expect_dead(s, 1)


@case
def held_letter_lets_others_pass(s: Script) -> None:
    s.queue("dead")
    s.bind("dead", "amq.direct", "routable")
    s.queue("q", AT_LEAST_ONCE)
    s.bind("q", "amq.fanout")
    s.call("confirm.select")
    for key in ("unroutable", "routable"):
        s.publish(key, key, "amq.fanout")
        reject_next(s, "q")
    expect_dead(s, 1)


@case
def held_letter_reaches_the_queues_with_room(s: Script) -> None:
    s.queue("dead")
    s.queue("full", {"x-max-length": 0, "x-overflow": "reject-publish"})
    for queue in ("dead", "full"):
        s.bind(queue, "amq.direct", "q")
    s.queue("q", AT_LEAST_ONCE)
    fill(s, "q", "a")
    reject_next(s, "q")
    expect_dead(s, 1)
