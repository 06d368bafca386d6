"""What each protocol's client gets of each one's message is the same on both brokers."""

import asyncio
import itertools
import uuid

import pika
import proton
import pytest
import rstream
from proton import int32, symbol, timestamp, ulong
from proton.reactor import Filter
from rstream._pyamqp.message import Properties as StreamProperties

from interop.protocols import clients
from interop.protocols.clients import Mqtt, Stomp, amqp091, amqp10, mqtt_properties

BODY = b"a body \0\xff"
AMQP091 = {
    "bare": {},
    "full": {
        "content_type": "text/plain",
        "content_encoding": "identity",
        "headers": {"s": "t:\n", "i": -5, "b": True, "x-a": "1", "l": [1], "m": {"k": "v"}},
        "delivery_mode": 2,
        "priority": 3,
        "correlation_id": "c",
        "reply_to": "r q",
        "expiration": "600000",
        "message_id": f"urn:uuid:{uuid.UUID(int=5)}",
        "timestamp": 1700000000,
        "type": "ty",
        "user_id": "guest",
        "app_id": "app",
    },
}
STOMP = {
    "bare": {},
    "full": {
        "content-type": "text/plain",
        "persistent": "true",
        "priority": "3",
        "correlation-id": "c",
        "amqp-message-id": "m",
        "expiration": "600000",
        "timestamp": "1700000000",
        "type": "ty",
        "app-id": "app",
        "own": "a:b\\c",
        "x-own": "é",
    },
}
MQTT = {
    "bare": {},
    "full": {
        "ContentType": "text/plain",
        "CorrelationData": b"c",
        "ResponseTopic": "r/t",
        "UserProperty": [("a", "1"), ("a", "2"), ("x-b", "3")],
    },
    "binary-correlation": {"CorrelationData": b"\xff\xfe"},
}
AMQP10 = {
    "bare": {"body": BODY, "inferred": True},
    "value": {"body": {"k": [1, "v"]}, "durable": True},
    "full": {
        "body": BODY,
        "inferred": True,
        "durable": True,
        "priority": 2,
        "ttl": 600.0,
        "id": uuid.UUID(int=5),
        "correlation_id": ulong(7),
        "user_id": b"guest",
        "subject": "su",
        "reply_to": "/queues/r%20q",
        "content_type": "text/plain",
        "content_encoding": "identity",
        "creation_time": 1700000000.5,
        "group_id": "g",
        "group_sequence": 3,
        "annotations": {symbol("x-a"): 1, symbol("x-l"): [1, "a"]},
        "properties": {"s": "t", "i": int32(5), "b": True, "t": timestamp(5500)},
    },
}
STREAM = {
    "bare": {},
    "full": {
        "properties": StreamProperties(message_id="m", correlation_id="c", content_type="a/b"),
        "application_properties": {"s": "t", "i": 5, "b": True},
        "message_annotations": {"x-a": "1"},
    },
}


def send_amqp091(stack, site, name, shape):
    amqp091(stack, site).basic_publish("amq.topic", name, BODY, pika.BasicProperties(**shape))


def send_stomp(stack, site, name, shape):
    Stomp(stack, site).call("send", f"/topic/{name}", BODY, headers=shape)


def send_mqtt(stack, site, name, shape):
    Mqtt(stack, site).publish(name, BODY, properties=mqtt_properties("PUBLISH", **shape))


def send_amqp10(stack, site, name, shape):
    amqp10(stack, site).create_sender(f"/exchanges/amq.topic/{name}").send(proton.Message(**shape))


def send_stream(_stack, site, name, shape):
    async def story():
        async with rstream.Producer(**clients.stream_login(site)) as producer:
            await producer.send_wait(name, rstream.AMQPMessage(body=BODY, **shape))

    clients.run(story())


# Each of these subscribes, and returns what waits for the message.


def receive_amqp091(stack, site, name, is_stream):
    channel = amqp091(stack, site)
    channel.basic_qos(prefetch_count=1)

    def receive():
        arguments = {"x-stream-offset": "first"} if is_stream else None
        method, properties, body = next(channel.consume(name, arguments=arguments))
        fields = {key: value for key, value in vars(properties).items() if value is not None}
        headers = fields.pop("headers", {})
        route = {"exchange": method.exchange, "key": method.routing_key, "body": body}
        return fields | route | {f"header {key}": value for key, value in headers.items()}

    return receive


def receive_stomp(stack, site, name, is_stream):
    client = Stomp(stack, site)
    headers = {"x-stream-offset": "first", "prefetch-count": "1"} if is_stream else {}
    client.call("subscribe", f"/amq/queue/{name}", "0", "client", headers=headers)

    def receive():
        frame = client.receive()
        return frame.headers | {"message-id": "generated", "ack": "generated", "body": frame.body}

    return receive


def receive_mqtt(stack, site, name, _is_stream):
    client = Mqtt(stack, site)
    client.subscribe(name)

    def receive():
        message = client.receive()
        fields = message.properties.json()
        users = [(f"user {key}", value) for key, value in fields.pop("UserProperty", [])]
        fields |= {key: [it for other, it in users if other == key] for key, _ in users}
        return fields | {"topic": message.topic, "qos": message.qos, "body": message.payload}

    return receive


def fields_of(message):
    """Of Proton's message, with the type of each value."""
    names = "durable priority ttl first_acquirer delivery_count id user_id address subject reply_to"
    names += " correlation_id content_type content_encoding creation_time group_id group_sequence"
    fields = {key: getattr(message, key) for key in [*names.split(), "inferred"]}
    fields |= {f"annotation {key}": it for key, it in (message.annotations or {}).items()}
    fields |= {f"property {key}": it for key, it in (message.properties or {}).items()}
    body = bytes(message.body) if isinstance(message.body, memoryview) else message.body
    typed = {key: bytes(it) if isinstance(it, memoryview) else it for key, it in fields.items()}
    return {key: repr(it) for key, it in typed.items()} | {"body": body}


def receive_amqp10(stack, site, name, is_stream):
    first = Filter(
        {
            symbol("rabbitmq:stream-offset-spec"): proton.Described(
                symbol("rabbitmq:stream-offset-spec"), "first"
            )
        }
    )
    receiver = amqp10(stack, site).create_receiver(
        f"/queues/{name}", options=first if is_stream else None
    )
    return lambda: fields_of(receiver.receive(clients.SECONDS))


def receive_stream(_stack, site, name, _is_stream):
    async def story():
        arrived = asyncio.Queue()
        async with rstream.Consumer(**clients.stream_login(site)) as consumer:
            await consumer.subscribe(name, lambda raw, _: arrived.put_nowait(raw))
            (message := proton.Message()).decode(await arrived.get())
            return fields_of(message)

    return lambda: clients.run(story())


SHAPES = {"amqp091": AMQP091, "stomp": STOMP, "mqtt": MQTT, "amqp10": AMQP10, "stream": STREAM}
CASES = [
    (sender, shape, receiver)
    for sender, receiver in itertools.product(SHAPES, repeat=2)
    for shape in SHAPES[sender]
    # The stream protocol publishes past the exchanges, and MQTT subscribes only to one of those.
    if (sender, receiver) != ("stream", "mqtt")
]


@pytest.mark.parametrize(("sender", "shape", "receiver"), CASES)
def test_a_message_arrives_as_on_rabbitmq(stack, arneb, rabbitmq, name, sender, shape, receiver):
    def seen_on(site):
        is_stream = "stream" in (sender, receiver)
        channel = amqp091(stack, site)
        kind = {"x-queue-type": "stream" if is_stream else "classic"}
        channel.queue_declare(name, durable=True, arguments=kind)
        channel.queue_bind(name, "amq.topic", name)
        receive = globals()[f"receive_{receiver}"](stack, site, name, is_stream)
        globals()[f"send_{sender}"](stack, site, name, SHAPES[sender][shape])
        return receive()

    ours, theirs = seen_on(arneb), seen_on(rabbitmq)
    differences = {
        key: (ours.get(key), theirs.get(key))
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    }
    assert not differences, differences
