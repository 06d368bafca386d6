"""The oslo.messaging end of the `rpc` suites. peers.py lists the commands that it obeys."""

import ctypes
import json
import logging
import os
import socket
import sys
import threading
import time
from typing import Any

import oslo_messaging
from oslo_concurrency import lockutils
from oslo_config import cfg
from oslo_context.context import RequestContext

from interop.rpc.shared import Disk, DiskNotFound

Message = dict[str, Any]


class Output:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, **message: Any) -> None:
        with self._lock:
            self._connection.sendall(json.dumps(message).encode() + b"\n")


class Main:
    target = oslo_messaging.Target(version="1.2")

    def __init__(self, name: str, events: Output) -> None:
        self._name = name
        self._events = events

    def echo(self, _context: Message, value: Any) -> Any:
        return value

    def context(self, context: Message) -> Message:
        return {key: value for key, value in context.items() if key != "client_timeout"}

    def work(self, _context: Message, name: str, seconds: float) -> str:
        self._events.send(event="started", name=name, server=self._name)
        time.sleep(seconds)
        self._events.send(event="finished", name=name, server=self._name)
        return self._name

    def hold_the_gil(self, _context: Message, seconds: int) -> str:
        self._events.send(event="holding", server=self._name)
        ctypes.PyDLL(None).sleep(seconds)
        return self._name

    def fail(self, _context: Message, message: str) -> None:
        raise ValueError(message)

    def find(self, _context: Message, disk: str) -> None:
        raise DiskNotFound(disk=disk, code=404)

    def grow(self, _context: Message, disk: Message) -> Any:
        grown = Disk.obj_from_primitive(disk)
        grown.size += 1
        return grown.obj_to_primitive()


class Which:
    def __init__(self, answer: str, **target: str) -> None:
        self.target = oslo_messaging.Target(**target)
        self._answer = answer

    def which(self, _context: Message) -> str:
        return self._answer


class Batches:
    def __init__(self, command: Message, events: Output) -> None:
        self._pool = command.get("pool")
        self._requeue = command.get("requeue_first", False)
        self._events = events

    def info(self, messages: list[Message]) -> Any:
        return self._handle("info", messages)

    def error(self, messages: list[Message]) -> Any:
        return self._handle("error", messages)

    def _handle(self, priority: str, messages: list[Message]) -> Any:
        batch = [
            {key: message[key] for key in ("publisher_id", "event_type", "payload")}
            | {"priority": priority, "context": message["ctxt"]}
            | {"timestamp": message["metadata"]["timestamp"]}
            for message in messages
        ]
        self._events.send(event="notified", pool=self._pool, batch=batch)
        requeue, self._requeue = self._requeue, False
        verdicts = oslo_messaging.NotificationResult
        return verdicts.REQUEUE if requeue else verdicts.HANDLED


class ContextSerializer(oslo_messaging.NoOpSerializer):
    def serialize_context(self, context: Any) -> Any:
        return context.to_dict()


class Peer:
    def __init__(self, url: str, output: Output) -> None:
        self._output = output
        self._url = url
        self._servers: dict[str, Any] = {}
        allowed = ["interop.rpc.shared"]
        self._rpc = oslo_messaging.get_rpc_transport(cfg.CONF, url, allowed_remote_exmods=allowed)
        self._notifications = oslo_messaging.get_notification_transport(cfg.CONF, url)

    def obey(self, command: Message) -> None:
        try:
            self._output.send(id=command["id"], result=getattr(self, command["verb"])(command))
        except Exception as error:
            self._output.send(id=command["id"], raised=describe(error))

    def call(self, command: Message) -> Any:
        return self._client(command).call(command["context"], command["method"], **command["args"])

    def cast(self, command: Message) -> None:
        self._client(command).cast(command["context"], command["method"], **command["args"])

    def _client(self, command: Message) -> Any:
        keys = ("topic", "server", "fanout", "version", "namespace")
        transport = self._rpc
        if scheme := command.get("scheme"):
            url = f"{scheme}:{self._url.partition(':')[2]}"
            transport = oslo_messaging.get_rpc_transport(cfg.CONF, url)
        return oslo_messaging.get_rpc_client(
            transport,
            oslo_messaging.Target(**{key: command.get(key) for key in keys}),
            timeout=command.get("timeout", 30),
            call_monitor_timeout=command.get("monitor"),
        )

    def serve(self, command: Message) -> None:
        target = oslo_messaging.Target(topic=command["topic"], server=command["server"])
        endpoints = [
            Main(command["server"], self._output),
            Which("second", version="2.1"),
            Which("admin", namespace="admin"),
        ]
        server = oslo_messaging.get_rpc_server(self._rpc, target, endpoints)
        server.start(override_pool_size=command.get("concurrency"))
        self._servers[command["topic"]] = server

    def stop(self, command: Message) -> None:
        server = self._servers.pop(command["topic"])
        server.stop()
        server.wait()

    def notify(self, command: Message) -> None:
        notifier = oslo_messaging.Notifier(
            self._notifications,
            "peer.host",
            driver="messaging" if command.get("bare") else "messagingv2",
            topics=[command["topic"]],
            serializer=ContextSerializer(),
        )
        send = getattr(notifier, command.get("priority", "info"))
        send(RequestContext(**command["context"]), command["method"], command["args"])

    def listen(self, command: Message) -> None:
        oslo_messaging.get_batch_notification_listener(
            self._notifications,
            [oslo_messaging.Target(topic=command["topic"])],
            [Batches(command, self._output)],
            allow_requeue=True,
            pool=command.get("pool"),
            batch_size=command.get("batch", 1),
            batch_timeout=10,
        ).start()


def describe(error: Exception) -> Message:
    """Only an exception that oslo.messaging has rebuilt passes for its class."""
    match error:
        case DiskNotFound():
            return {"type": "DiskNotFound", "text": "{disk} {code}".format(**error.kwargs)}
        case oslo_messaging.RemoteError(exc_type="NoSuchMethod" | "UnsupportedVersion"):
            return {"type": error.exc_type, "text": error.value}
    return {"type": type(error).__name__, "text": str(error).strip()}


def main(path: str, url: str, exchange: str) -> None:
    logging.basicConfig(level=logging.WARNING)
    oslo_messaging.set_transport_defaults(control_exchange=exchange)
    lockutils.set_defaults(lock_path=os.path.dirname(path))
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    peer = Peer(url, Output(connection))
    for line in connection.makefile():
        threading.Thread(target=peer.obey, args=[json.loads(line)]).start()
    os._exit(0)  # the servers' threads never end


if __name__ == "__main__":
    main(*sys.argv[1:])
