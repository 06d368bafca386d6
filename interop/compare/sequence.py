"""A seeded random sequence of requests, whose answers do not depend on timing.

RabbitMQ's queues are processes that requeue and dead-letter in the background. Three rules make
the outcome certain all the same:

- After each step the sequence waits until the queues are at rest.
- A dead-letter queue is fed by one queue and nothing else, and the two are read on different
  channels, so no two messages ever race for a place.
- No name of a queue is used twice.

Where RabbitMQ's answer is an artefact of its design, the sequence keeps away and says so.
"""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from interop.compare.codec import Typed
from interop.compare.script import Script, Table

STEPS = 150

_TOPOLOGY, _PUBLISHING, _READING, _READING_DEAD, _PROBING = range(1, 6)
_QUEUES_MAX = 4
_EXCHANGES = {"d": "direct", "f": "fanout", "t": "topic", "h": "headers", "internal": "topic"}
_KEYS = ("", "a", "b", "a.a", "a.b", "b.a", "a.b.a", "a.", ".")
_PATTERNS = (*_KEYS, "#", "*", "a.*", "*.a", "a.#", "#.a", "*.*", "#.b.#", "a.*.#")
_HEADER_VALUES = (1, Typed("l", 1), Typed("b", 2), "1", "text", True)
_OVERFLOWS = ("drop-head", "reject-publish", "reject-publish-dlx")
_CLOCK = "clock"


@dataclass
class _Queue:
    name: str
    arguments: Table
    channel: int

    @property
    def kind(self) -> str:
        return str(self.arguments.get("x-queue-type", "classic"))


class Sequence:
    def __init__(self, script: Script, seed: int) -> None:
        self._s = script
        self._random = random.Random(seed)
        self._transactional = self._chance(0.3)
        self._numbers = itertools.count()
        self._queues: list[_Queue] = []
        self._bindings: list[tuple[str, Table]] = []
        self._unsettled: dict[int, list[int]] = {_READING: [], _READING_DEAD: []}

    def run(self) -> None:
        self._s.ask(
            "queue.declare",
            queue=_CLOCK,
            durable=True,
            arguments={"x-queue-type": "quorum", "x-max-length": 1},
        )
        for name in _EXCHANGES:
            self._declare_exchange(name)
        opening: list[Callable[[], None]] = [self._declare_queue] * 2 + [self._bind] * 10
        weights: dict[Callable[[], None], float] = {
            self._declare_exchange: 2,
            self._delete_exchange: 0.5,
            self._declare_queue: 2,
            self._redeclare_queue: 1,
            self._delete_queue: 1,
            self._purge: 1,
            self._bind: 7,
            self._unbind: 2,
            self._publish: 36,
            self._get: 25,
            self._settle: 22,
            self._abandon: 2,
        }
        for step in opening + self._random.choices([*weights], [*weights.values()], k=STEPS):
            self._s.channel = _TOPOLOGY
            step()
        self._read_everything()

    # Topology

    def _declare_exchange(self, name: str = "") -> None:
        name = name or self._pick([*_EXCHANGES])
        kind = _EXCHANGES[name] if self._chance(0.95) else self._pick([*_EXCHANGES.values()])
        arguments = {"alternate-exchange": self._pick([*_EXCHANGES])} if self._chance(0.4) else {}
        flags = {"internal": name == "internal", "auto_delete": self._chance(0.15)}
        self._s.exchange(name, kind, arguments, **flags)

    def _delete_exchange(self) -> None:
        name = self._pick([*_EXCHANGES])
        self._s.call("exchange.delete", exchange=name, if_unused=self._chance(0.5))

    def _declare_queue(self) -> None:
        if len(self._fronts()) >= _QUEUES_MAX:
            return
        name = f"q{next(self._numbers)}"
        kind = self._random.choices(["classic", "quorum", "stream"], [5, 4, 1])[0]
        arguments = self._queue_arguments(kind)
        if kind != "stream" and self._chance(0.75):
            arguments |= self._declare_dead_letter_queue(name, kind)
            if kind == "classic" and self._chance(0.1):
                arguments["x-message-ttl"] = 0
        self._add_queue(name, arguments, _READING)

    def _declare_dead_letter_queue(self, source: str, source_kind: str) -> Table:
        """Returns the arguments that send the dead letters of `source` there."""
        name = f"{source}-dead"
        # From one quorum queue to another, RabbitMQ carries a part of the delivery count along.
        if source_kind == "classic" and self._chance(0.5):
            arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": source}
        elif source_kind == "classic" and self._chance(0.5):
            arguments = {"x-queue-type": "quorum"}
        else:
            arguments = self._queue_arguments("classic")
        self._add_queue(name, arguments, _READING_DEAD)
        if self._chance(0.4):
            return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
        self._s.exchange(name, "topic")
        self._s.bind(name, name, "#" if self._chance(0.7) else self._pick(_PATTERNS))
        return {"x-dead-letter-exchange": name}

    def _queue_arguments(self, kind: str) -> Table:
        arguments: Table = {} if kind == "classic" and self._chance(0.5) else {"x-queue-type": kind}
        if kind == "stream":
            return arguments
        if self._chance(0.4):
            arguments["x-max-length"] = self._pick([0, 1, 2, 3, 3, 5])
        if self._chance(0.2):
            arguments["x-max-length-bytes"] = self._pick([10, 25, 60])
        overflow = self._pick(_OVERFLOWS)
        # A quorum queue tells its publishers that it is full, too late for a commit's batch.
        late = self._transactional and (kind, overflow) == ("quorum", "reject-publish")
        if self._chance(0.7) and not late:
            arguments["x-overflow"] = overflow
        if kind == "classic" and self._chance(0.35):
            arguments["x-max-priority"] = self._pick([1, 4, 9])
        if kind == "quorum" and self._chance(0.6):
            arguments["x-delivery-limit"] = self._pick([-1, 0, 1, 2])
        return arguments

    def _add_queue(self, name: str, arguments: Table, channel: int) -> None:
        self._s.queue(name, arguments)
        self._queues.append(_Queue(name, arguments, channel))

    def _redeclare_queue(self) -> None:
        if queue := self._pick(self._readable()):
            same = self._chance(0.5)
            self._s.queue(queue.name, queue.arguments if same else self._queue_arguments("classic"))

    def _delete_queue(self) -> None:
        if queue := self._pick(self._queues):
            if_empty = queue.kind == "classic" and self._chance(0.5)
            reply = self._s.call("queue.delete", queue=queue.name, if_empty=if_empty)
            if reply.name == "queue.delete-ok":
                self._queues.remove(queue)

    def _purge(self) -> None:
        if queue := self._pick(self._readable()):
            self._s.call("queue.purge", queue=queue.name)

    def _bind(self) -> None:
        source = self._pick([*_EXCHANGES])
        fields: Table = {"key": self._pick(_PATTERNS if _EXCHANGES[source] == "topic" else _KEYS)}
        if _EXCHANGES[source] == "headers":
            match = self._pick([None, "all", "any", "all-with-x", "any-with-x"])
            fields["arguments"] = self._headers() | ({"x-match": match} if match else {})
        queue = self._pick(self._fronts())
        if queue and self._chance(0.7):
            kind, fields = "queue", {"queue": queue.name, "exchange": source} | fields
        else:
            destination = self._pick([*_EXCHANGES])
            kind, fields = "exchange", {"destination": destination, "source": source} | fields
        self._s.call(f"{kind}.bind", **fields)
        self._bindings.append((kind, fields))

    def _unbind(self) -> None:
        kind, fields = self._pick(self._bindings)
        self._s.call(f"{kind}.unbind", **fields)

    # Publishing

    def _publish(self) -> None:
        self._use(_PUBLISHING)
        for _ in range(self._random.randint(1, 3) if self._transactional else 1):
            self._publish_one()
        self._end_transaction()
        self._come_to_rest()

    def _publish_one(self) -> None:
        headers = self._headers()
        exchange = self._random.choices(["", *_EXCHANGES], [16, 5, 5, 7, 6, 1])[0]
        if exchange:
            # All differ, since RabbitMQ strikes BCC keys from x-death wherever they came from.
            key, cc, bcc = self._random.sample(_KEYS, 3)
            headers |= {"BCC": [bcc]} if self._chance(0.2) else {}
        else:
            key, cc = (self._pick([q.name for q in self._fronts()] or ["none"]) for _ in range(2))
        headers |= {"CC": [cc]} if self._chance(0.2) else {}
        optional = {
            "priority": self._random.randrange(10),
            "expiration": "3600000",
            "correlation_id": "c",
            "timestamp": 1234,
        }
        properties: Table = {name: value for name, value in optional.items() if self._chance(0.5)}
        properties |= {"headers": headers} if headers else {}
        properties["delivery_mode"] = self._pick([1, 2])
        body = str(next(self._numbers)).ljust(self._pick([0, 0, 6, 15]), ".")
        # RabbitMQ keeps per channel whether a quorum queue is full, so this one must not close.
        self._s.channel = _PUBLISHING if self._takes_publishes(exchange) else _TOPOLOGY
        self._s.publish(key, body, exchange, mandatory=self._chance(0.5), **properties)
        self._s.channel = _PUBLISHING

    def _takes_publishes(self, exchange: str) -> bool:
        if exchange in ("", "internal"):
            return exchange == ""
        self._s.channel = _PROBING
        return self._s.ask("exchange.declare", exchange=exchange, passive=True).name.endswith("-ok")

    def _headers(self) -> Table:
        return {key: self._pick(_HEADER_VALUES) for key in ("m", "n", "x-o") if self._chance(0.35)}

    # Reading

    def _get(self) -> None:
        if queue := self._pick(self._readable()):
            self._use(queue.channel)
            for _ in range(self._random.randint(1, 3)):
                no_ack = self._chance(0.15)
                reply = self._s.get(queue.name, no_ack=no_ack)
                if reply.name != "basic.get-ok":
                    break
                if not no_ack:
                    self._unsettled[queue.channel].append(reply.fields["tag"])
            self._come_to_rest()

    def _settle(self) -> None:
        channel = self._pick([channel for channel, tags in self._unsettled.items() if tags])
        if not channel:
            return
        self._use(channel)
        tags = self._unsettled[channel]
        tag = max(tags) + 100 if self._chance(0.03) and self._may_close() else self._pick(tags)
        verb = self._pick(["ack", "nack", "nack", "reject", "reject"])
        fields: Table = {} if verb == "ack" else {"requeue": self._chance(0.5)}
        multiple = verb != "reject" and self._chance(0.4)
        self._s.cast(f"basic.{verb}", tag=tag, **fields, **({"multiple": True} if multiple else {}))
        if tag not in tags:
            tags.clear()
        elif self._end_transaction():
            tags[:] = [other for other in tags if other > tag or (other < tag and not multiple)]
        self._come_to_rest()

    def _abandon(self) -> None:
        self._use(self._pick([*self._unsettled]))
        if self._chance(0.6) and self._may_close():
            self._s.close_channel()
        else:
            self._s.call("basic.recover", requeue=True)
        self._unsettled[self._s.channel].clear()
        self._come_to_rest()

    def _may_close(self) -> bool:
        """A quorum queue takes back a closed channel's gets by their tags as text: 10 before 9."""
        tags = self._unsettled[self._s.channel]
        return tags == sorted(tags, key=str)

    def _read_everything(self) -> None:
        for queue in self._queues:
            self._s.channel = _TOPOLOGY
            if queue.kind == "stream":
                self._read_stream(queue.name)
            else:
                self._s.drain(queue.name)

    def _read_stream(self, name: str) -> None:
        self._s.publish(name, "end", delivery_mode=2)
        self._s.call("basic.qos", count=1000)
        self._s.consume(name, name, {"x-stream-offset": "first"})
        while (received := self._s.receive()) and received[0].body != b"end":
            pass

    # Channels and time

    def _use(self, channel: int) -> None:
        self._s.channel = channel
        if self._transactional:
            self._s.ask("tx.select")
        elif channel == _PUBLISHING:
            self._s.ask("confirm.select")

    def _end_transaction(self) -> bool:
        """Returns whether what came before has taken effect."""
        if not self._transactional:
            return True
        commit = self._chance(0.8)
        self._s.call("tx.commit" if commit else "tx.rollback")
        return commit

    def _come_to_rest(self) -> None:
        """Asks each queue for its length until the answers stand still.

        A quorum queue acts on a request once RabbitMQ's shared log has synced it, and a confirm
        from another quorum queue shows that the log has synced all that came before.
        """
        self._s.channel = _PROBING
        any_quorum = any(queue.kind == "quorum" for queue in self._queues)
        rounds: list[list[Any]] = []
        while len(rounds) < 3 or rounds[-1] != rounds[-2]:
            rounds.append([self._s.length(queue.name) for queue in self._readable()])
            if any_quorum:
                self._s.publish_quietly(_CLOCK)

    def _fronts(self) -> list[_Queue]:
        return [queue for queue in self._queues if queue.channel == _READING]

    def _readable(self) -> list[_Queue]:
        return [queue for queue in self._queues if queue.kind != "stream"]

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _pick(self, choices: Any) -> Any:
        return self._random.choice(choices) if choices else None
