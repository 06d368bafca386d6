"""Each protocol's real client, made to block. Each is closed with its `stack`."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from queue import Queue
from typing import Any

import pika
import rstream
import stomp
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from proton.utils import BlockingConnection

from interop.protocols.site import Site

HOST = "127.0.0.1"
SECONDS = 15
"""Only a test that is failing waits this long."""


def amqp091(stack: ExitStack, site: Site) -> Any:
    """A channel with confirms."""
    parameters = pika.ConnectionParameters(HOST, site.amqp)
    channel = stack.enter_context(pika.BlockingConnection(parameters)).channel()
    channel.confirm_delivery()
    return channel


def amqp10(stack: ExitStack, site: Site) -> Any:
    connection = BlockingConnection(f"amqp://guest:guest@{HOST}:{site.amqp}", timeout=SECONDS)
    stack.callback(connection.close)
    return connection


class Stomp(stomp.ConnectionListener):
    def __init__(self, stack: ExitStack, site: Site, is_web: bool = False) -> None:
        self.messages: Queue[Any] = Queue()
        self._receipts: Queue[Any] = Queue()
        if is_web:
            self.connection = stomp.WSStompConnection(
                [(HOST, site.web_stomp)], ws_path="/ws", vhost="/", auto_decode=False
            )
        else:
            self.connection = stomp.Connection12([(HOST, site.stomp)], vhost="/", auto_decode=False)
        self.connection.set_listener("", self)
        self.connection.connect("guest", "guest", wait=True)
        stack.callback(self.connection.disconnect)

    def on_message(self, frame: Any) -> None:
        self.messages.put(frame)

    def on_receipt(self, frame: Any) -> None:
        self._receipts.put(frame)

    def call(self, method: str, *arguments: Any, **headers: Any) -> None:
        """Waits for the frame's receipt."""
        getattr(self.connection, method)(*arguments, **headers, receipt="r")
        self._receipts.get(timeout=SECONDS)

    def receive(self) -> Any:
        return self.messages.get(timeout=SECONDS)


def mqtt_properties(packet: str, **values: Any) -> Any:
    properties = Properties(getattr(PacketTypes, packet))
    for name, value in values.items():
        setattr(properties, name, value)
    return properties


class Mqtt:
    """Of version 5 unless `options` say otherwise. A session lasts if it has a client id."""

    def __init__(
        self,
        stack: ExitStack,
        site: Site,
        client_id: str = "",
        prepare: Callable[[Any], object] = lambda _: None,
        **options: Any,
    ) -> None:
        self.messages: Queue[Any] = Queue()
        self._answers: Queue[Any] = Queue()
        options = {"protocol": paho.MQTTv5, "reconnect_on_failure": False, **options}
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, **options)
        self.client.on_message = lambda _, __, message: self.messages.put(message)
        self.client.on_connect = lambda _, __, flags, code, ___: self._answers.put((flags, code))
        self.client.on_subscribe = lambda _, __, ___, codes, ____: self._answers.put(codes[0])
        self.client.on_disconnect = lambda _, __, ___, code, ____: self._answers.put(code)
        self.client.ws_set_options("/ws")
        prepare(self.client)
        lasting = {}
        if client_id and options["protocol"] == paho.MQTTv5:
            expiry = mqtt_properties("CONNECT", SessionExpiryInterval=600)
            lasting = {"clean_start": False, "properties": expiry}
        is_web = options.get("transport") == "websockets"
        self.client.connect(HOST, site.web_mqtt if is_web else site.mqtt, **lasting)
        self.client.loop_start()
        stack.callback(self.close)
        flags, code = self.answer()
        assert code == 0, code
        self.has_resumed: bool = flags.session_present

    def answer(self) -> Any:
        """To a connect or a subscribe, or the reason for a disconnect."""
        return self._answers.get(timeout=SECONDS)

    def subscribe(self, topic: str, qos: int = 1, **options: Any) -> Any:
        self.client.subscribe(topic, 0 if "options" in options else qos, **options)
        return self.answer()

    def publish(self, topic: str, payload: bytes, qos: int = 1, **options: Any) -> None:
        info = self.client.publish(topic, payload, qos, **options)
        info.wait_for_publish(SECONDS)
        assert info.is_published()

    def receive(self) -> Any:
        return self.messages.get(timeout=SECONDS)

    def payloads(self, count: int) -> list[bytes]:
        return [self.receive().payload for _ in range(count)]

    def cut(self) -> None:
        """Ends the connection with no DISCONNECT."""
        self.client.socket().shutdown(2)
        self.answer()

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()


def stream_login(site: Site) -> dict[str, Any]:
    return {"host": HOST, "port": site.stream, "username": "guest", "password": "guest"}


def run(story: Coroutine[Any, Any, Any]) -> Any:
    return asyncio.run(asyncio.wait_for(story, 2 * SECONDS))


async def read_stream(site: Site, stream: str, count: int, **options: Any) -> list[Any]:
    """So many messages, each with its context."""
    arrived: asyncio.Queue[Any] = asyncio.Queue()
    async with rstream.Consumer(**stream_login(site)) as consumer:
        await consumer.subscribe(
            stream, lambda *both: arrived.put_nowait(both), decoder=rstream.amqp_decoder, **options
        )
        return [await arrived.get() for _ in range(count)]
