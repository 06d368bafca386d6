"""Moves definitions from RabbitMQ to Arneb, and from there to another RabbitMQ."""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.parse import quote

from interop.compare.connection import Connection
from interop.harness.brokers import Broker
from interop.harness.suite import Context, Result, Suite, check

_VHOST = "cell/é 1"
_PASSWORDS = {"nova": "pässword 1", "sha512": "second", "md5": "third"}
_PLUGINS = ("shovel", "federation", "consistent_hash_exchange", "random_exchange")
_LISTS = (
    *("users", "vhosts", "permissions", "topic_permissions", "parameters", "global_parameters"),
    *("policies", "queues", "exchanges", "bindings"),
)
# It leaves out internal exchanges, and writes a global parameter's object as a list.
_INCOMPLETE_BY_CTL = ("exchanges", "bindings", "global_parameters")


def _hashed(algorithm: str) -> dict[str, str]:
    salted = b"salt" + hashlib.new(algorithm, b"salt" + _PASSWORDS[algorithm].encode()).digest()
    return {
        "password_hash": base64.b64encode(salted).decode(),
        "hashing_algorithm": f"rabbit_password_hashing_{algorithm}",
        "tags": "",
    }


def _furnish(broker: Broker) -> None:
    def put(*path: str, **body: object) -> None:
        broker.api("PUT", path, body)

    def queue(name: str, arguments: dict[str, object]) -> None:
        put("queues", _VHOST, name, durable=True, arguments=arguments)

    def bind(*path: str, **body: object) -> None:
        broker.api("POST", ("bindings", _VHOST, "e", *path), body)

    put("vhosts", _VHOST, description="The first", tags="a,b", default_queue_type="quorum")
    put("vhosts", "protected")
    broker.api("POST", "vhosts/protected/deletion/protection", {})
    put("users", "nova", password=_PASSWORDS["nova"], tags="monitoring,management")
    put("users", "sha512", **_hashed("sha512"))
    put("users", "md5", **_hashed("md5"))
    put("users", "CN=no password", password_hash="", tags="")
    for user in _PASSWORDS:
        put("permissions", _VHOST, user, configure="^(?!amq\\.)", write=".*", read="")
    put("topic-permissions", _VHOST, "nova", exchange="nova", write="^{username}\\.", read=".*")
    put("user-limits", "nova", "max-channels", value=100)
    put("vhost-limits", _VHOST, "max-queues", value=500)
    put("global-parameters", "region", value={"zones": ["a", "b"]})
    ttl = {"message-ttl": 600_000, "dead-letter-exchange": "dead"}
    put("policies", _VHOST, "ttl", pattern="^notifications\\.", definition=ttl, priority=2)
    put("operator-policies", _VHOST, "cap", pattern=".*", definition={"max-length": 10**10})
    put("exchanges", _VHOST, "nova", type="topic", arguments={"alternate-exchange": "dead"})
    put("exchanges", _VHOST, "dead", type="headers", internal=True)
    queue("by default", {})
    queue("classic", {"x-queue-type": "classic", "x-max-priority": 5, "ours": [1.5, {"a": True}]})
    queue("notifications.info", {"x-queue-type": "quorum", "x-delivery-limit": 3})
    queue("stream", {"x-queue-type": "stream", "x-max-age": "1h"})
    bind("nova", "q", "notifications.info", routing_key="notifications.#")
    bind("nova", "e", "dead", routing_key="#")
    bind("dead", "q", "classic", routing_key="", arguments={"x-match": "any", "kind": 7})

    put("exchanges", _VHOST, "hash", type="x-consistent-hash", arguments={"hash-header": "tenant"})
    put("exchanges", _VHOST, "random", type="x-random")
    put("exchanges", _VHOST, "near", type="x-local-random")
    bind("hash", "q", "classic", routing_key="3")
    bind("random", "q", "classic", routing_key="")
    here = f"amqp:///{quote(_VHOST, '')}"
    ends = {"src-uri": here, "src-queue": "by default", "dest-uri": here, "dest-queue": "classic"}
    put("parameters", "shovel", _VHOST, "out", value=ends | {"src-prefetch-count": 50})
    upstream = {"uri": ["amqp://nova:secret@/protected"], "max-hops": 2, "expires": 3_600_000}
    put("parameters", "federation-upstream", _VHOST, "far", value=upstream)
    put("parameters", "federation-upstream-set", _VHOST, "some", value=[{"upstream": "far"}])
    federated = {"federation-upstream-set": "some"}
    put("policies", _VHOST, "federate", pattern="^federated", definition=federated)


def _export(broker: Broker) -> Any:
    return broker.api("GET", "definitions")


def _comparable(entries: list[dict[str, Any]]) -> list[str]:
    """Each installation has an id of its own."""
    kept = (entry for entry in entries if entry.get("name") != "internal_cluster_id")
    return sorted(json.dumps(entry, sort_keys=True, ensure_ascii=False) for entry in kept)


def _same(original: list[dict[str, Any]], moved: list[dict[str, Any]]) -> None:
    before, after = _comparable(original), _comparable(moved)
    assert before, "there was nothing to move"
    assert before == after, "\n".join(["", "before:", *before, "after:", *after])


def _logs_in(broker: Broker, user: str, password: str) -> bool:
    connection = Connection(broker.port)
    try:
        connection.log_in(user, password, _VHOST)
    except ConnectionError:
        return False
    finally:
        connection.close()
    return True


def _keeps_password(broker: Broker, user: str) -> None:
    assert _logs_in(broker, user, _PASSWORDS[user]), "the old password was refused"
    assert not _logs_in(broker, user, "another"), "a wrong password was accepted"


def _checks(
    context: Context, place: str, broker: Broker, original: Any, lists: Sequence[str] = _LISTS
) -> Iterator[Result]:
    moved = _export(broker)
    tests = {name: partial(_same, original[name], moved[name]) for name in lists}
    tests |= {f"{user} logs in": partial(_keeps_password, broker, user) for user in _PASSWORDS}
    for name, body in tests.items():
        if context.selects(test := f"{place}: {name}"):
            yield check(test, body)


def _run(context: Context) -> Iterator[Result]:
    old = context.rabbitmq(plugins=_PLUGINS)
    _furnish(old)
    original, by_ctl = _export(old), context.folder / "by-rabbitmqctl.json"
    exported = old.ctl("export_definitions", by_ctl)
    assert exported.code == 0, exported.output
    old.kill()

    (file := context.folder / "definitions.json").write_text(json.dumps(original))
    if context.binary:
        broker: Broker = context.arneb("--definitions", by_ctl)
        whole = [name for name in _LISTS if name not in _INCOMPLETE_BY_CTL]
        yield from _checks(context, "by rabbitmqctl", broker, original, whole)
        broker = context.arneb("--definitions", file)
    else:
        broker = context.rabbitmq(f"load_definitions = {file}", _PLUGINS)
    yield from _checks(context, "there", broker, original)

    file.write_text(json.dumps(_export(broker)))
    back = context.rabbitmq(f"load_definitions = {file}", _PLUGINS)
    yield from _checks(context, "back", back, original)


SUITE = Suite("definitions", "definitions and passwords move from RabbitMQ and back", _run)
