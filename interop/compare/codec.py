"""AMQP 0-9-1 as bytes. Unlike the client libraries, it keeps the type of every table field."""

import io
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8

_NUMBERS = {
    "t": "?", "b": "b", "B": "B", "s": "h", "u": "H", "I": "i", "i": "I",
    "l": "q", "L": "Q", "T": "Q", "f": "f", "d": "d",
}  # fmt: skip

# A field is NAME:TYPE, with a table's type letters, `n` for a short string and `?` for a bit.
_CLOSE = "code:u text:n class_id:u method_id:u"
_TUNE = "channel_max:u frame_max:i heartbeat:u"
_EXCHANGE_BIND = "_:u destination:n source:n key:n nowait:? arguments:F"
_METHODS = {
    "connection.start": (10, 10, "major:B minor:B properties:F mechanisms:S locales:S"),
    "connection.start-ok": (10, 11, "properties:F mechanism:n response:S locale:n"),
    "connection.tune": (10, 30, _TUNE),
    "connection.tune-ok": (10, 31, _TUNE),
    "connection.open": (10, 40, "vhost:n _:n _:?"),
    "connection.open-ok": (10, 41, "_:n"),
    "connection.close": (10, 50, _CLOSE),
    "connection.close-ok": (10, 51, ""),
    "channel.open": (20, 10, "_:n"),
    "channel.open-ok": (20, 11, "_:S"),
    "channel.flow": (20, 20, "active:?"),
    "channel.flow-ok": (20, 21, "active:?"),
    "channel.close": (20, 40, _CLOSE),
    "channel.close-ok": (20, 41, ""),
    "access.request": (30, 10, "realm:n _:?"),
    "access.request-ok": (30, 11, "ticket:u"),
    "exchange.declare": (
        40,
        10,
        "_:u exchange:n type:n passive:? durable:? auto_delete:? internal:? nowait:? arguments:F",
    ),
    "exchange.declare-ok": (40, 11, ""),
    "exchange.delete": (40, 20, "_:u exchange:n if_unused:? nowait:?"),
    "exchange.delete-ok": (40, 21, ""),
    "exchange.bind": (40, 30, _EXCHANGE_BIND),
    "exchange.bind-ok": (40, 31, ""),
    "exchange.unbind": (40, 40, _EXCHANGE_BIND),
    "exchange.unbind-ok": (40, 51, ""),
    "queue.declare": (
        50,
        10,
        "_:u queue:n passive:? durable:? exclusive:? auto_delete:? nowait:? arguments:F",
    ),
    "queue.declare-ok": (50, 11, "queue:n messages:i consumers:i"),
    "queue.bind": (50, 20, "_:u queue:n exchange:n key:n nowait:? arguments:F"),
    "queue.bind-ok": (50, 21, ""),
    "queue.purge": (50, 30, "_:u queue:n nowait:?"),
    "queue.purge-ok": (50, 31, "messages:i"),
    "queue.delete": (50, 40, "_:u queue:n if_unused:? if_empty:? nowait:?"),
    "queue.delete-ok": (50, 41, "messages:i"),
    "queue.unbind": (50, 50, "_:u queue:n exchange:n key:n arguments:F"),
    "queue.unbind-ok": (50, 51, ""),
    "basic.qos": (60, 10, "size:i count:u shared:?"),
    "basic.qos-ok": (60, 11, ""),
    "basic.consume": (
        60,
        20,
        "_:u queue:n consumer:n no_local:? no_ack:? exclusive:? nowait:? arguments:F",
    ),
    "basic.consume-ok": (60, 21, "consumer:n"),
    "basic.cancel": (60, 30, "consumer:n nowait:?"),
    "basic.cancel-ok": (60, 31, "consumer:n"),
    "basic.publish": (60, 40, "_:u exchange:n key:n mandatory:? immediate:?"),
    "basic.return": (60, 50, "code:u text:n exchange:n key:n"),
    "basic.deliver": (60, 60, "consumer:n tag:L redelivered:? exchange:n key:n"),
    "basic.get": (60, 70, "_:u queue:n no_ack:?"),
    "basic.get-ok": (60, 71, "tag:L redelivered:? exchange:n key:n messages:i"),
    "basic.get-empty": (60, 72, "_:n"),
    "basic.ack": (60, 80, "tag:L multiple:?"),
    "basic.reject": (60, 90, "tag:L requeue:?"),
    "basic.recover-async": (60, 100, "requeue:?"),
    "basic.recover": (60, 110, "requeue:?"),
    "basic.recover-ok": (60, 111, ""),
    "basic.nack": (60, 120, "tag:L multiple:? requeue:?"),
    "confirm.select": (85, 10, "nowait:?"),
    "confirm.select-ok": (85, 11, ""),
    "tx.select": (90, 10, ""),
    "tx.select-ok": (90, 11, ""),
    "tx.commit": (90, 20, ""),
    "tx.commit-ok": (90, 21, ""),
    "tx.rollback": (90, 30, ""),
    "tx.rollback-ok": (90, 31, ""),
}
_NAMES = {(class_id, method_id): name for name, (class_id, method_id, _) in _METHODS.items()}
_PROPERTIES = (
    "content_type:n content_encoding:n headers:F delivery_mode:B priority:B correlation_id:n "
    "reply_to:n expiration:n message_id:n timestamp:T type:n user_id:n app_id:n cluster_id:n"
)
_ZERO: dict[str, Any] = {"n": "", "S": "", "F": {}}


@dataclass(frozen=True)
class Typed:
    """A table value with its type letter. Plain Python values take the usual letter."""

    letter: str
    value: Any

    def __repr__(self) -> str:
        return repr(self.value) if self.letter in "SAF" else f"{self.letter}:{self.value!r}"

    @staticmethod
    def of(value: Any) -> "Typed":
        if isinstance(value, Typed):
            return value
        letters = {bool: "t", int: "I", float: "d", str: "S", bytes: "x", list: "A", dict: "F"}
        return Typed("V" if value is None else letters[type(value)], value)


@dataclass
class Method:
    """A method, with the content that followed it, if any."""

    name: str
    fields: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)
    body: bytes | None = None


def frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def encode_method(name: str, fields: Mapping[str, Any]) -> bytes:
    """Fields that are not given are zero or empty."""
    class_id, method_id, layout = _METHODS[name]
    if unknown := set(fields) - {key for key, _ in _fields(layout)}:
        raise TypeError(f"{name} has no field {unknown}")
    out, bit = bytearray(struct.pack(">HH", class_id, method_id)), 0
    for key, letter in _fields(layout):
        value = fields.get(key, _ZERO.get(letter, 0))
        if letter != "?":
            out += _encode(letter, value)
            continue
        if bit == 0:
            out.append(0)
        out[-1] |= bool(value) << bit
        bit += 1
    return bytes(out)


def decode_method(payload: bytes) -> Method:
    source = io.BytesIO(payload)
    method = Method(_NAMES[_decode("u", source), _decode("u", source)])
    bits: int | None = None
    for key, letter in _fields(_METHODS[method.name][2]):
        if letter == "?":
            bits = _decode("B", source) if bits is None else bits >> 1
            method.fields[key] = bool(bits & 1)
        else:
            method.fields[key] = _decode(letter, source)
    method.fields.pop("_", None)
    return method


def encode_header(body_size: int, properties: Mapping[str, Any]) -> bytes:
    if unknown := set(properties) - {key for key, _ in _fields(_PROPERTIES)}:
        raise TypeError(f"there is no property {unknown}")
    flags, values = 0, b""
    for index, (key, letter) in enumerate(_fields(_PROPERTIES)):
        if key in properties:
            flags |= 0x8000 >> index
            values += _encode(letter, properties[key])
    return struct.pack(">HHQH", 60, 0, body_size, flags) + values


def decode_header(payload: bytes) -> tuple[int, dict[str, Any]]:
    """Returns the body's size and the properties."""
    source = io.BytesIO(payload)
    _, _, body_size, flags = struct.unpack(">HHQH", source.read(14))
    return body_size, {
        key: _decode(letter, source)
        for index, (key, letter) in enumerate(_fields(_PROPERTIES))
        if flags & 0x8000 >> index
    }


def _fields(layout: str) -> list[tuple[str, str]]:
    return [(item[:-2], item[-1]) for item in layout.split()]


def _encode_field(value: Any) -> bytes:
    typed = Typed.of(value)
    return typed.letter.encode() + _encode(typed.letter, typed.value)


def _encode(letter: str, value: Any) -> bytes:
    match letter:
        case "V":
            return b""
        case "D":
            return struct.pack(">BI", *value)
        case "n":
            text = value.encode(errors="surrogateescape")
            return struct.pack("B", len(text)) + bytes(text)
        case "x":
            return struct.pack(">I", len(value)) + bytes(value)
        case "S":
            return _encode("x", value.encode(errors="surrogateescape"))
        case "A":
            return _encode("x", b"".join(map(_encode_field, value)))
        case "F":
            entries = (_encode("n", key) + _encode_field(item) for key, item in value.items())
            return _encode("x", b"".join(entries))
    return struct.pack(">" + _NUMBERS[letter], value)


def _decode_field(letter: bytes, source: io.BytesIO) -> Typed:
    return Typed(letter.decode(), _decode(letter.decode(), source))


def _decode(letter: str, source: io.BytesIO) -> Any:
    match letter:
        case "V":
            return None
        case "D":
            return _decode("B", source), _decode("i", source)
        case "n":
            return source.read(_decode("B", source)).decode(errors="surrogateescape")
        case "x":
            return source.read(_decode("i", source))
        case "S":
            return _decode("x", source).decode(errors="surrogateescape")
        case "A":
            items, array = io.BytesIO(_decode("x", source)), []
            while item_letter := items.read(1):
                array.append(_decode_field(item_letter, items))
            return array
        case "F":
            data = _decode("x", source)
            items, table = io.BytesIO(data), {}
            while items.tell() < len(data):
                key = _decode("n", items)
                while key in table:  # a repeated key must not hide behind the first
                    key += " (again)"
                table[key] = _decode_field(items.read(1), items)
            return table
    layout = struct.Struct(">" + _NUMBERS[letter])
    return layout.unpack(source.read(layout.size))[0]
