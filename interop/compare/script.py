"""Talks to one broker and writes down all that is said, in a form that two brokers can share."""

import re
import time
import zlib
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError

from interop.compare.codec import Method, Typed
from interop.compare.connection import SOCKET_CLOSED, Connection
from interop.harness.brokers import Broker

Table = dict[str, Any]

_UNASKED = ("basic.deliver", "basic.return", "basic.ack", "basic.nack", "basic.cancel")
_CLOSES = ("channel.close", "connection.close", SOCKET_CLOSED)
_GOODBYES = ("connection.close-ok", SOCKET_CLOSED)
_MASKS = [
    (re.compile(r"(amq\.gen-|amq\.ctag-)[\w-]+"), r"\1*"),
    (re.compile(r"(amq\.rabbitmq\.reply-to\.)[^']{16,}"), r"\1*"),
    (re.compile(r"('time': T:)\d{10}\b"), r"\1*"),
]


class Script:
    """One connection's part in a transcript.

    A closed channel or connection is written down like any other reply, and the next request
    opens a new one. So a script never branches, and goes on after an error.
    """

    def __init__(self, broker: Broker, lines: list[str] | None = None, label: str = "") -> None:
        self.broker = broker
        self.user = "guest"
        """Who the next connection logs in as, with the same word for a password."""
        self.lines = [] if lines is None else lines
        self.channel = 1
        """The channel that requests use. Set it to use another."""
        self._label = label
        self._connection: Connection | None = None
        self._open: set[int] = set()
        self._confirming: set[int] = set()
        self._inbox: list[Method] = []
        self._others: list[Script] = []
        self._declared: set[tuple[str, str]] = set()
        self._put: dict[str, None] = {}

    def other(self) -> "Script":
        """A further connection that writes to the same transcript."""
        self._others.append(Script(self.broker, self.lines, f"[{len(self._others) + 2}] "))
        return self._others[-1]

    def note(self, text: str) -> None:
        for pattern, mask in _MASKS:
            text = pattern.sub(mask, text)
        self.lines.append(self._label + text)

    # Requests

    def call(self, name: str, /, **fields: Any) -> Method:
        """Sends a method that has a reply, and returns that reply or the close."""
        self._note_request(Method(name, fields))
        reply = self.ask(name, **fields)
        self.note(f"< {describe(reply)}")
        return reply

    def cast(self, name: str, /, **fields: Any) -> None:
        """Sends a method that has no reply, and waits to see whether it is refused."""
        self._note_request(Method(name, fields))
        self.connection().send(self.channel, name, **fields)
        self._note_refusal()

    def ask(self, name: str, /, **fields: Any) -> Method:
        """Like `call`, but off the record."""
        self.connection().send(self.channel, name, **fields)
        reply = self._await_reply()
        if name.endswith(".declare") and reply.name.endswith("-ok") and not fields.get("passive"):
            kind = name.partition(".")[0]
            self._declared.add((kind, reply.fields.get(kind) or fields[kind]))
        elif reply.name == "confirm.select-ok":
            self._confirming.add(self.channel)
        elif reply.name == "channel.close-ok":
            self._forget(self.channel)
        return reply

    def queue(self, name: str, arguments: Table | None = None, /, **flags: bool) -> Method:
        """Declares a queue, durable unless told otherwise."""
        flags = {"durable": True} | flags
        return self.call("queue.declare", queue=name, **flags, arguments=arguments or {})

    def exchange(self, name: str, kind: str, arguments: Table | None = None, **flags: bool) -> None:
        self.call("exchange.declare", exchange=name, type=kind, **flags, arguments=arguments or {})

    def bind(
        self, queue: str, exchange: str, key: str = "", arguments: Table | None = None
    ) -> None:
        self.call("queue.bind", queue=queue, exchange=exchange, key=key, arguments=arguments or {})

    def inspect(self, queue: str) -> None:
        self.call("queue.declare", queue=queue, passive=True)

    def length(self, queue: str) -> int | None:
        """The queue's ready messages, off the record."""
        return self.ask("queue.declare", queue=queue, passive=True).fields.get("messages")

    def count(self, queue: str) -> None:
        self.note(f"{queue} holds {self.length(queue)}")

    def consume(
        self, queue: str, consumer: str, arguments: Table | None = None, **flags: bool
    ) -> None:
        self.call(
            "basic.consume", queue=queue, consumer=consumer, **flags, arguments=arguments or {}
        )

    def get(self, queue: str, *, no_ack: bool = False) -> Method:
        return self.call("basic.get", queue=queue, no_ack=no_ack)

    def drain(self, queue: str) -> None:
        while self.get(queue, no_ack=True).name == "basic.get-ok":
            pass

    def publish(
        self,
        key: str,
        body: str = "",
        exchange: str = "",
        *,
        mandatory: bool = False,
        **properties: Any,
    ) -> None:
        """Publishes, and waits for the confirm if the channel is in confirm mode."""
        fields = {"exchange": exchange, "key": key, "mandatory": mandatory}
        self._note_request(Method("basic.publish", fields, properties, body.encode()))
        connection = self.connection()
        connection.send(self.channel, "basic.publish", **fields)
        connection.send_content(self.channel, body.encode(), properties)
        if self.channel in self._confirming:
            self.note(f"< {describe(self._await_reply(confirm=True))}")
        else:
            self._note_refusal()

    def publish_quietly(self, queue: str) -> None:
        """Publishes and waits for the confirm, off the record."""
        if self.channel not in self._confirming:
            self.ask("confirm.select")
        self.connection().send(self.channel, "basic.publish", key=queue)
        self.connection().send_content(self.channel, b"", {})
        self._await_reply(confirm=True)

    def put(self, path: str, body: Table) -> None:
        """Makes something with the management API, for as long as the script runs."""
        self.note(f"> PUT {path} {body}")
        try:
            self.broker.api("PUT", path, body)
            self._put[path] = None
        except HTTPError as error:
            self.note(f"< {error.code}")

    def close_channel(self) -> None:
        self.call("channel.close", code=200)

    # What comes unasked

    def receive(self, count: int = 1) -> list[Method]:
        """Waits for so many deliveries or cancels, and writes them down."""
        while len(self._inbox) < count and self._connection:
            if reply := self._read():
                self._inbox.append(reply)
        received, self._inbox = self._inbox[:count], self._inbox[count:]
        for method in received:
            self.note(f"< {describe(method)}")
        return received

    def silence(self, seconds: float = 0.1) -> None:
        """Writes down whatever else arrives within a while: normally nothing."""
        time.sleep(seconds)
        self._note_refusal()
        self.receive(len(self._inbox))

    def finish(self) -> None:
        """Closes the connections and deletes what the script made."""
        for other in self._others:
            other.finish()
        self.disconnect()
        self.user = "guest"
        for kind, name in self._declared:
            self.ask(f"{kind}.delete", **{kind: name})
        self._declared.clear()
        self.disconnect()
        while self._put:
            self.broker.api("DELETE", self._put.popitem()[0])

    def disconnect(self) -> None:
        if self._connection:
            self._connection.send(0, "connection.close", code=200)
            with suppress(OSError):  # a connection that has timed out can only be dropped
                while self._connection.receive()[1].name not in _GOODBYES:
                    pass
            self._hang_up()

    def connection(self) -> Connection:
        """The connection, with the current channel open."""
        if self._connection is None:
            self._connection = Connection(self.broker.port).log_in(self.user, self.user)
        connection = self._connection
        if self.channel not in self._open:
            self._open.add(self.channel)
            connection.send(self.channel, "channel.open")
            self._await_reply()
        return connection

    def _note_request(self, request: Method) -> None:
        request.fields = {key: value for key, value in request.fields.items() if value}
        channel = "" if self.channel == 1 else f"on channel {self.channel}: "
        self.note(f"> {channel}{describe(request)}")

    def _note_refusal(self) -> None:
        reply = self.ask("exchange.declare", exchange="amq.direct", passive=True)
        if reply.name in _CLOSES:
            self.note(f"< {describe(reply)}")

    def _await_reply(self, *, confirm: bool = False) -> Method:
        while not (reply := self._read(confirm=confirm)):
            pass
        return reply

    def _read(self, *, confirm: bool = False) -> Method | None:
        """Reads one method. Returns it, unless it came unasked."""
        assert self._connection
        channel, method = self._connection.receive()
        if method.name == "channel.close":
            self._connection.send(channel, "channel.close-ok")
            self._forget(channel)
        elif method.name in _CLOSES:
            self._connection.send(0, "connection.close-ok")
            self._hang_up()
        elif method.name in ("basic.ack", "basic.nack") and confirm:
            return Method(method.name, {"tag": method.fields["tag"]})
        elif method.name == "basic.return":
            self.note(f"< {describe(method)}")
            return None
        elif method.name in _UNASKED:
            self._inbox.append(method)
            return None
        return method

    def _forget(self, channel: int) -> None:
        self._open.discard(channel)
        self._confirming.discard(channel)

    def _hang_up(self) -> None:
        assert self._connection
        self._connection.close()
        self._connection = None
        for channel in list(self._open):
            self._forget(channel)


def describe(method: Method) -> str:
    words = [method.name]
    fields = method.fields | method.properties
    words += [f"{key}={_sorted(value)!r}" for key, value in fields.items()]
    if method.body is not None:
        body = method.body
        digest = f"{len(body)} bytes with CRC {zlib.crc32(body):08x}"
        words.append(f"body={body!r}" if len(body) <= 64 else f"body={digest}")
    return " ".join(words)


def _sorted(value: Any) -> Any:
    """The order of a table's keys means nothing."""
    if isinstance(value, Typed):
        return Typed(value.letter, _sorted(value.value))
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return [_sorted(item) for item in value] if isinstance(value, list) else value
