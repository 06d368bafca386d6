"""A blocking AMQP connection that does nothing unasked, so that a script can also misuse it."""

import socket
import struct
from typing import Any

from interop.compare import codec
from interop.compare.codec import Method

FRAME_MAX = 131072
PATIENCE_SECONDS = 10
PROTOCOL_HEADER = b"AMQP\0\0\x09\x01"
SOCKET_CLOSED = "socket closed"
START_OK = {
    "properties": {
        "capabilities": {"authentication_failure_close": True, "consumer_cancel_notify": True}
    },
    "mechanism": "PLAIN",
    "response": "\0guest\0guest",
    "locale": "en_US",
}
TUNE_OK = {"channel_max": 2047, "frame_max": FRAME_MAX}

_WITH_CONTENT = ("basic.deliver", "basic.get-ok", "basic.return")


def _content_frames(channel: int, body: bytes, properties: dict[str, Any]) -> bytes:
    frames = [codec.frame(codec.HEADER, channel, codec.encode_header(len(body), properties))]
    for start in range(0, len(body), FRAME_MAX - 8):
        frames.append(codec.frame(codec.BODY, channel, body[start : start + FRAME_MAX - 8]))
    return b"".join(frames)


def publish_frames(
    channel: int, exchange: str, key: str, body: bytes, properties: dict[str, Any]
) -> bytes:
    method = codec.encode_method("basic.publish", {"exchange": exchange, "key": key})
    return codec.frame(codec.METHOD, channel, method) + _content_frames(channel, body, properties)


class Connection:
    """A socket to a broker on loopback, before the protocol header."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")

    def log_in(
        self, user: str = "guest", password: str = "guest", vhost: str = "/"
    ) -> "Connection":
        self.write(PROTOCOL_HEADER)
        self.expect("connection.start")
        self.send(0, "connection.start-ok", **START_OK | {"response": f"\0{user}\0{password}"})
        self.expect("connection.tune")
        self.send(0, "connection.tune-ok", **TUNE_OK)
        self.send(0, "connection.open", vhost=vhost)
        self.expect("connection.open-ok")
        return self

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def write(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except ConnectionError:
            return  # the next read tells why the broker hung up

    def send(self, channel: int, name: str, /, **fields: Any) -> None:
        self.write(codec.frame(codec.METHOD, channel, codec.encode_method(name, fields)))

    def send_content(self, channel: int, body: bytes, properties: dict[str, Any]) -> None:
        self.write(_content_frames(channel, body, properties))

    def call(self, channel: int, name: str, /, **fields: Any) -> Method:
        self.send(channel, name, **fields)
        return self.expect(f"{name}-ok")

    def expect(self, name: str) -> Method:
        _, method = self.receive()
        if method.name != name:
            raise ConnectionError(f"expected {name}, got {method}")
        return method

    def receive(self) -> tuple[int, Method]:
        """Returns the next method and its channel, or a method named SOCKET_CLOSED."""
        try:
            channel, payload = self._read_frame(codec.METHOD)
            method = codec.decode_method(payload)
            if method.name in _WITH_CONTENT:
                size, method.properties = codec.decode_header(self._read_frame(codec.HEADER)[1])
                method.body = b""
                while len(method.body) < size:
                    method.body += self._read_frame(codec.BODY)[1]
        except (EOFError, ConnectionResetError):
            return 0, Method(SOCKET_CLOSED)
        return channel, method

    def read(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _read_frame(self, expected_kind: int) -> tuple[int, bytes]:
        kind, channel, size = struct.unpack(">BHI", self.read(7))
        payload, end = self.read(size), self.read(1)
        if (kind, end) != (expected_kind, b"\xce"):
            raise ValueError(f"expected a frame of type {expected_kind}, got {kind}: {payload!r}")
        return channel, payload
