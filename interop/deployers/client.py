"""An AMQP client with one channel in confirm mode."""

import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self

import pika
from pika.exceptions import AMQPError

Account = tuple[str, str]
GUEST = ("guest", "guest")
FROM_THE_START = {"x-stream-offset": "first"}
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class Client:
    def __init__(
        self,
        address: str,
        account: Account,
        vhost: str,
        port: int = 5672,
        tls: ssl.SSLContext | None = None,
        heartbeat: int | None = 0,
    ) -> None:
        """A `heartbeat` of None takes the one that the broker offers."""
        parameters = pika.ConnectionParameters(
            address,
            port,
            vhost,
            pika.PlainCredentials(*account),
            heartbeat=heartbeat,
            ssl_options=tls and pika.SSLOptions(tls, address),
            socket_timeout=20,
            stack_timeout=30,
        )
        self.connection = pika.BlockingConnection(parameters)
        self._open_channel()

    def _open_channel(self) -> None:
        self.channel = self.connection.channel()
        self.channel.confirm_delivery()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(AMQPError, OSError):
            self.connection.close()

    def queue(self, name: str, kind: str = "classic", **arguments: object) -> None:
        named = {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}
        self.channel.queue_declare(name, durable=True, arguments={"x-queue-type": kind, **named})

    def send(self, key: str, *bodies: str, exchange: str = "") -> None:
        for body in bodies:
            self.channel.basic_publish(exchange, key, body, pika.BasicProperties(delivery_mode=2))

    def bodies(self, queue: str, count: int = 1, arguments: object = None) -> list[str]:
        """Consumes until it has `count`, or for 30 s."""
        got: list[str] = []

        def receive(channel: Any, method: Any, _properties: object, body: bytes) -> None:
            got.append(body.decode())
            channel.basic_ack(method.delivery_tag)

        self.channel.basic_qos(prefetch_count=200)
        tag = self.channel.basic_consume(queue, receive, arguments=arguments)
        deadline = time.monotonic() + 30
        while len(got) < count and time.monotonic() < deadline:
            self.connection.process_data_events(0.1)
        self.channel.basic_cancel(tag)
        return got

    def refusal(self, action: Callable[[], object]) -> int | None:
        """The reply code with which the broker refuses `action`; None if it does not."""
        try:
            action()
        except AMQPError as error:
            if self.connection.is_open:
                self._open_channel()
            return getattr(error, "reply_code", 0)
        return None

    def dropped(self) -> bool:
        return self.refusal(lambda: self.connection.sleep(20)) is not None


def numbered(count: int, first: int = 0) -> list[str]:
    return [f"m{number}" for number in range(first, first + count)]
