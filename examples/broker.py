"""The tutorial's way to the broker: $AMQP_URL, or else the one on this machine."""

import os
from collections.abc import Iterator

import pika
from pika.adapters.blocking_connection import BlockingChannel

PERSISTENT = pika.BasicProperties(delivery_mode=2)


def connect() -> BlockingChannel:
    """On this channel, `basic_publish` returns once the broker has confirmed the message."""
    url = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
    channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
    channel.confirm_delivery()
    return channel


def drain(channel: BlockingChannel, queue: str) -> Iterator[str]:
    while (message := channel.basic_get(queue, auto_ack=True))[0]:
        yield message[2].decode()
