"""The thread that passes what the library has received to a server's executor."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from oslo_messaging._drivers import base

from arneb_messaging import _native, errors, process
from arneb_messaging.incoming import Notification, Request
from arneb_messaging.process import LOG, Link

# oslo.messaging's default `executor_thread_pool_size`
_DEFAULT_POOL_SIZE = 64
# The most that AMQP lets a consumer hold
_BATCH_SIZE_MAX = 65535

Callback = Callable[[list[Any]], None]


class _Listener(base.Listener):
    """It subscribes in `start`, since only the callback tells how many threads the server has."""

    def __init__(self, url: str, batch_size: int, batch_timeout: float | None, prefetch: int):
        super().__init__(batch_size, batch_timeout, prefetch)
        self._url = url
        self._running: tuple[Link, _native.Inbox[Any], threading.Thread] | None = None

    @abstractmethod
    def _subscribe(self, link: Link, executor: Any) -> "_native.Pending[Any]":
        """Returns the operation that gives the inbox."""

    @abstractmethod
    def _unpack(self, link: Link, item: Any) -> list[Any]:
        """Returns the messages in an item of the inbox that are to be handled."""

    def start(self, on_incoming_callback: Callback) -> None:
        super().start(on_incoming_callback)
        server = getattr(on_incoming_callback, "__self__", None)
        try:
            link = process.current().hold(self._url, self)
            try:
                subscribing = self._subscribe(link, getattr(server, "_work_executor", None))
                inbox = link.process.wait(subscribing)
            except BaseException:
                link.process.let_go(link, self)
                raise
        except _native.Error as error:
            raise errors.translate(error) from None
        link.inboxes.add(inbox)
        arguments = (link, inbox, on_incoming_callback)
        thread = threading.Thread(target=self._run, args=arguments, name="arneb", daemon=True)
        self._running = link, inbox, thread
        thread.start()

    def stop(self) -> None:
        if self._running and self._running[0].is_usable():
            _, inbox, thread = self._running
            inbox.stop()
            thread.join()
        super().stop()

    def cleanup(self) -> None:
        running, self._running = self._running, None
        if running and running[0].is_usable():
            link, inbox, _ = running
            inbox.stop()
            link.process.wait(inbox.finished())
            link.inboxes.discard(inbox)
            link.process.let_go(link, self)

    def _run(self, link: Link, inbox: "_native.Inbox[Any]", callback: Callback) -> None:
        try:
            while self._pass_on(link, link.process.wait(inbox.next()), callback):
                pass
        except _native.Error:
            # A fork copies green threads, and this one's inbox is then its parent's.
            if link.is_usable():
                raise

    def _pass_on(self, link: Link, item: Any, callback: Callback) -> bool:
        """Apart from the loop, whose variables would keep the item and its slot while it waits."""
        if item is None:
            return False
        try:
            if messages := self._unpack(link, item):
                callback(messages)
        except Exception:
            LOG.exception("The server did not take a message, which goes back to its queue")
        return True


class RequestListener(_Listener):
    def __init__(self, url: str, at: "_native.Address", queue_manager: Any) -> None:
        super().__init__(url, 1, None, 0)
        self._at = at
        self._queue_manager = queue_manager

    def _subscribe(self, link: Link, executor: Any) -> "_native.Pending[Any]":
        self._start_lock = _lock_for(executor)
        suffix = self._queue_manager.get() if self._queue_manager else None
        return link.transport.serve(self._at, _pool_size(executor), suffix)

    def _unpack(self, link: Link, item: _native.Job) -> list[Any]:
        if objection := item.check():
            LOG.warning("not starting a request: %s", objection)
            return []
        try:
            return [Request(item, link.process, self._start_lock)]
        except Exception as error:
            _reject(item, error)
            return []


class NotificationListener(_Listener):
    def __init__(
        self,
        url: str,
        at: "list[_native.Address]",
        pool: str | None,
        batch_size: int | None,
        batch_timeout: float | None,
        prefetch: int,
    ) -> None:
        size = batch_size or (_BATCH_SIZE_MAX if batch_timeout else 1)
        super().__init__(url, min(size, _BATCH_SIZE_MAX), batch_timeout or None, prefetch)
        self._at = at
        self._pool = pool or None

    def _subscribe(self, link: Link, executor: Any) -> "_native.Pending[Any]":
        batching = self.batch_size, self.batch_timeout
        return link.transport.listen(self._at, self._pool, *batching, _pool_size(executor))

    def _unpack(self, link: Link, item: list[_native.Notice]) -> list[Any]:
        notifications = []
        for notice in item:
            try:
                notifications.append(Notification(notice))
            except Exception as error:
                _reject(notice, error)
        return notifications


def _reject(message: _native.Job | _native.Notice, error: Exception) -> None:
    # Only the class is logged, since the text may quote the message.
    LOG.warning("rejected a message that Python cannot read: %s", type(error).__name__)
    message.reject()


def _pool_size(executor: Any) -> int:
    """Reads futurist's executors, since `start(override_pool_size)` leaves no other trace."""
    green_pool = getattr(executor, "_pool", None)
    size = getattr(executor, "_max_workers", None) or getattr(green_pool, "size", None)
    return int(size or _DEFAULT_POOL_SIZE)


def _lock_for(executor: Any) -> Any:
    """Returns a lock for the executor's kind of thread, green or not."""
    kind = getattr(executor, "threading", None)
    return kind.lock_object() if kind else threading.Lock()
