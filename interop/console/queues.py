"""What the tests do to queues over AMQP."""

from typing import Any

import amqp


def fill(channel: amqp.Channel, queue: str, *bodies: str, **arguments: object) -> None:
    channel.queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)
    for body in bodies:
        channel.basic_publish(amqp.Message(body), routing_key=queue)


def drain(channel: amqp.Channel, queue: str) -> list[Any]:
    return list(iter(lambda: channel.basic_get(queue, no_ack=True), None))


def bodies(channel: amqp.Channel, queue: str) -> list[str | bytes]:
    return [message.body for message in drain(channel, queue)]
