"""Between Python's values and the JSON text that the library carries unread.

The encoders are those of the rabbit driver, so the bytes and the errors are the same.
"""

import json
from collections.abc import Callable
from typing import Any

from kombu.utils import json as kombu_json
from oslo_serialization import jsonutils

_PREFIX = "_context_"

Values = dict[str, Any]

# This is `jsonutils.dumps`, less the cost of making an encoder for each message.
dumps: Callable[[Any], str] = json.JSONEncoder(default=jsonutils.to_primitive).encode


def encode(message: Values, context: Any, has_envelope: bool = True) -> tuple[str, str]:
    """Returns the texts of a message and of its context."""
    entries = context if isinstance(context, dict) else context.to_dict()
    prefixed = {f"{_PREFIX}{key}": value for key, value in entries.items()}
    write = dumps if has_envelope else kombu_json.dumps
    return write(message), write(prefixed)


class Received:
    """A request or a notification, taken apart. A payload that is no JSON object raises."""

    __slots__ = ("context", "message", "msg_id", "reply_queue", "unique_id")

    def __init__(self, payload: str, has_envelope: bool = True) -> None:
        members = json.loads(payload) if has_envelope else kombu_json.loads(payload)
        self.message: Values = {}
        self.context: Values = {}
        for key, value in members.items():
            if key.startswith(_PREFIX):
                self.context[key.removeprefix(_PREFIX)] = value
            else:
                self.message[key] = value
        self.context["client_timeout"] = self.message.pop("_timeout", None)
        self.msg_id: str | None = self.message.pop("_msg_id", None)
        self.reply_queue: str | None = self.message.pop("_reply_q", None)
        self.unique_id: str | None = self.message.pop("_unique_id", None)
