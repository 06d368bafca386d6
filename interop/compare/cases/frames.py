"""Handshakes and frames that break the protocol."""

from contextlib import closing
from typing import Any

from interop.compare.cases.table import case, case_for
from interop.compare.codec import (
    BODY,
    HEADER,
    HEARTBEAT,
    METHOD,
    encode_header,
    encode_method,
    frame,
)
from interop.compare.connection import (
    FRAME_MAX,
    PROTOCOL_HEADER,
    SOCKET_CLOSED,
    START_OK,
    TUNE_OK,
    Connection,
)
from interop.compare.script import Script, describe


def method(channel: int, name: str, /, **fields: Any) -> bytes:
    return frame(METHOD, channel, encode_method(name, fields))


# RabbitMQ's texts for these are dumps of its own data structures.
FRAMING_CODES = (501, 503, 504, 505)
PUBLISH = method(1, "basic.publish", key="none")
HEADER_OF_TWO = frame(HEADER, 1, encode_header(2, {}))
DECLARE = encode_method("queue.declare", {"queue": "q", "arguments": {"a": True}})
MISUSES = {
    "bad frame end": method(1, "basic.qos")[:-1] + b"\0",
    "unknown frame type": frame(9, 1, b"abc"),
    "unknown frame type on 0": frame(9, 0, b"abc"),
    "frame too large": PUBLISH + HEADER_OF_TWO + frame(BODY, 1, bytes(FRAME_MAX + 1)),
    "empty method": frame(METHOD, 1, b""),
    "method cut short": frame(METHOD, 1, DECLARE[:-3]),
    "method too long": frame(METHOD, 1, DECLARE + b"\0"),
    "name not in UTF-8": method(1, "queue.declare", queue="\udcff", passive=True),
    "heartbeat on a channel": frame(HEARTBEAT, 1, b""),
    "channel not open": method(2, "basic.qos"),
    "close of a channel not open": method(2, "channel.close"),
    "close-ok of a channel not open": method(2, "channel.close-ok") + method(1, "basic.qos"),
    "channel opened twice": method(1, "channel.open"),
    "channel number above channel_max": method(2048, "channel.open"),
    "channel method on 0": method(0, "channel.open"),
    "connection method on a channel": method(1, "connection.open", vhost="/"),
    "connection opened twice": method(0, "connection.open", vhost="/"),
    "content on 0": frame(BODY, 0, b"ab"),
    "header without publish": HEADER_OF_TWO,
    "body without publish": frame(BODY, 1, b"ab"),
    "method for header": PUBLISH + PUBLISH,
    "body for header": PUBLISH + frame(BODY, 1, b"ab"),
    "method for body": PUBLISH + HEADER_OF_TWO + PUBLISH,
    "header for body": PUBLISH + HEADER_OF_TWO + HEADER_OF_TWO,
    "header of another class": PUBLISH + frame(HEADER, 1, b"\0\x32" + encode_header(0, {})[2:]),
    "a server's method": method(1, "basic.get-empty"),
    "immediate": method(1, "basic.publish", immediate=True)
    + frame(HEADER, 1, encode_header(0, {})),
    "prefetch size": method(1, "basic.qos", size=1),
    "recover without requeue": method(1, "basic.recover"),
    "flow off": method(1, "channel.flow"),
    "flow on": method(1, "channel.flow", active=True),
    "access request": method(1, "access.request"),
}
HANDSHAKES: dict[str, dict[str, Any]] = {
    "wrong password": {"response": "\0guest\0wrong"},
    "wrong password, old client": {"response": "\0guest\0wrong", "properties": {}},
    "unknown mechanism": {"mechanism": "NONSENSE"},
    "anonymous": {"mechanism": "ANONYMOUS", "response": ""},
    "tiny frame_max": {"frame_max": 4095},
    "least frame_max": {"frame_max": 4096},
    "no frame_max": {"frame_max": 0},
    "large channel_max": {"channel_max": 2048},
    "unknown vhost": {"vhost": "none"},
}


@case_for(*MISUSES)
def misuse(s: Script, name: str) -> None:
    with closing(Connection(s.broker.port).log_in()) as connection:
        connection.send(1, "channel.open")
        connection.expect("channel.open-ok")
        connection.write(MISUSES[name])
        reply = connection.receive()[1]
        if reply.fields.get("code") in FRAMING_CODES:
            reply.fields = {"code": reply.fields["code"]}
        s.note(f"< {describe(reply)}")


@case_for(*HANDSHAKES)
def handshake(s: Script, name: str) -> None:
    steps: dict[str, dict[str, Any]] = {
        "connection.start-ok": START_OK,
        "connection.tune-ok": TUNE_OK,
        "connection.open": {"vhost": "/"},
    }
    with closing(Connection(s.broker.port)) as connection:
        connection.write(PROTOCOL_HEADER)
        connection.expect("connection.start")
        for step, fields in steps.items():
            connection.send(0, step, **{k: HANDSHAKES[name].get(k, v) for k, v in fields.items()})
            if step != "connection.tune-ok":
                reply = connection.receive()[1]
                s.note(f"< {describe(reply)}")
                if reply.name in ("connection.close", SOCKET_CLOSED):
                    break


@case
def unknown_protocol(s: Script) -> None:
    for header in (b"GET / HT", b"AMQP\0\0\x09\x07"):
        with closing(Connection(s.broker.port)) as connection:
            connection.write(header)
            s.note(f"< {connection.read(8)!r}, then {connection.receive()[1].name}")


@case
def header_of_amqp_0_9(s: Script) -> None:
    with closing(Connection(s.broker.port)) as connection:
        connection.write(b"AMQP\1\1\0\x09")
        start = connection.expect("connection.start")
        s.note(f"< version {start.fields['major']}-{start.fields['minor']}")


@case
def one_channel_too_many(s: Script) -> None:
    with closing(Connection(s.broker.port)) as connection:
        connection.write(PROTOCOL_HEADER)
        connection.expect("connection.start")
        connection.send(0, "connection.start-ok", **START_OK)
        connection.expect("connection.tune")
        connection.send(0, "connection.tune-ok", **TUNE_OK | {"channel_max": 1})
        connection.call(0, "connection.open", vhost="/")
        connection.call(1, "channel.open")
        connection.send(2, "channel.open")
        s.note(f"< {describe(connection.receive()[1])}")
