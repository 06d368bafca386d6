"""The class that oslo.messaging loads for `arneb://`."""

import json
from collections.abc import Iterable
from typing import Any

from oslo_messaging._drivers import base, common

from arneb_messaging import _native, errors, options, payloads, process
from arneb_messaging.listeners import NotificationListener, RequestListener
from arneb_messaging.process import Link

_RETRIES_MAX = 2**32 - 1


class Driver(base.BaseDriver):
    """Sends and receives what the rabbit driver does, through Arneb's RPC library.

    It connects at its first use, and again at the first use after a fork or a `cleanup`.
    """

    def __init__(
        self,
        conf: Any,
        url: Any,
        default_exchange: str | None = None,
        allowed_remote_exmods: list[str] | None = None,
    ) -> None:
        super().__init__(options.register(conf, url), url, default_exchange, allowed_remote_exmods)
        self.prefetch_size = self.conf.oslo_messaging_rabbit.rabbit_qos_prefetch_count
        self._link: Link | None = None

    def require_features(self, requeue: bool = True) -> None:
        """Requeueing is the only feature that can be asked for, and it is there."""

    def send(
        self,
        target: Any,
        ctxt: Any,
        message: payloads.Values,
        wait_for_reply: bool | None = None,
        timeout: float | None = None,
        call_monitor_timeout: float | None = None,
        retry: int | None = None,
        transport_options: Any = None,
    ) -> Any:
        to, texts = self._address(target), payloads.encode(message, ctxt)
        must_route = bool(transport_options and transport_options.at_least_once)
        limits = timeout, call_monitor_timeout or None, _retries(retry), must_route
        try:
            link = self._usable_link()
            if not wait_for_reply:
                link.process.wait(link.transport.cast(to, texts, limits))
                return None
            if not link.has_named_reply_queue:
                self._name_reply_queue(link)
            reply = json.loads(link.process.wait(link.transport.call(to, texts, limits)))
        except _native.Error as error:
            raise errors.translate(error, to) from None
        if failure := reply.get("failure"):
            raise common.deserialize_remote_exception(failure, self._allowed_remote_exmods)
        return reply.get("result")

    def send_notification(
        self,
        target: Any,
        ctxt: Any,
        message: payloads.Values,
        version: float,
        retry: int | None = None,
    ) -> None:
        has_envelope = version == 2.0
        to, texts = self._address(target), payloads.encode(message, ctxt, has_envelope)
        limits = None, None, _retries(retry), True
        try:
            link = self._usable_link()
            link.process.wait(link.transport.notify(to, texts, has_envelope, limits))
        except _native.Error as error:
            raise errors.translate(error, to) from None

    def listen(self, target: Any, batch_size: int, batch_timeout: float | None) -> Any:
        is_shared = self.conf.oslo_messaging_rabbit.rabbit_stream_fanout
        queue_manager = None if is_shared else options.queue_manager(self.conf)
        return RequestListener(self._library_url(), self._address(target), queue_manager)

    def listen_for_notifications(
        self,
        targets_and_priorities: Iterable[tuple[Any, str]],
        pool: str | None,
        batch_size: int | None,
        batch_timeout: float | None,
    ) -> Any:
        at = [
            self._address(target(topic=f"{target.topic}.{priority}"))
            for target, priority in targets_and_priorities
        ]
        url = self._library_url()
        return NotificationListener(url, at, pool, batch_size, batch_timeout, self.prefetch_size)

    def cleanup(self) -> None:
        link, self._link = self._link, None
        if link and link.is_usable():
            link.process.let_go(link, self)

    def _usable_link(self) -> Link:
        link = self._link
        if link is None or not link.is_usable():
            link = self._link = process.current().hold(self._library_url(), self)
        return link

    def _library_url(self) -> str:
        return options.library_url(self.conf, self._url)

    def _name_reply_queue(self, link: Link) -> None:
        if queue_manager := options.queue_manager(self.conf):
            link.transport.name_reply_queue(queue_manager.get())
        link.has_named_reply_queue = True

    def _address(self, target: Any) -> "_native.Address":
        exchange = target.exchange or self._default_exchange
        server = str(target.server) if target.server else None
        return str(exchange), str(target.topic), server, bool(target.fanout)


def _retries(retry: int | None) -> int | None:
    return None if retry is None or not 0 <= retry <= _RETRIES_MAX else int(retry)
