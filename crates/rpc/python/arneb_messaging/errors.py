"""The exception that the rabbit driver raises, for each error of the library."""

import amqp.exceptions
import kombu.exceptions
import oslo_messaging

from arneb_messaging import _native


class BrokerUnreachable(oslo_messaging.MessageDeliveryFailure, kombu.exceptions.OperationalError):
    """`retry` ran out. The rabbit driver raises either base, by when that happens."""


def translate(error: _native.Error, to: "_native.Address | None" = None) -> Exception:
    """`to` is where the message was going, if one was."""
    kind, text = error.args
    translated: Exception
    match kind:
        case "timeout":
            translated = oslo_messaging.MessagingTimeout(text)
        case "unroutable" if to:
            exchange, topic, server, _ = to
            key = f"{topic}.{server}" if server else topic
            translated = oslo_messaging.MessageUndeliverable(text, exchange, key, None)
        case "configuration":
            translated = RuntimeError(f"Configuration Error: {text}")
        case "connect" if "ACCESS_REFUSED" in text:
            translated = amqp.exceptions.AccessRefused(text)
        case "connect" if "NOT_ALLOWED" in text:
            translated = amqp.exceptions.NotAllowed(text)
        case "connect":
            translated = BrokerUnreachable(text)
        case _:
            translated = oslo_messaging.MessageDeliveryFailure(text)
    return translated
