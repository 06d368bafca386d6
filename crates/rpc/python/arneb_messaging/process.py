"""What all transports of a process share: the I/O thread, the connections, and the way to wait."""

import atexit
import logging
import os
import signal
import sys
import threading
import weakref
from typing import Any, TypeVar

from arneb_messaging import _native

LOG = logging.getLogger("oslo.messaging._drivers.impl_arneb")

# How long a waiting thread leaves signals and log lines unattended
_TICK_MILLISECONDS = 100
# How long an exit waits for handlers that still run, and then for each broker's goodbye
_EXIT_MILLISECONDS = 1000

_T = TypeVar("_T")


class Link:
    """The two connections for one URL. They close when their last holder lets go."""

    def __init__(self, process: "Process", url: str) -> None:
        self.process = process
        self.url = url
        self.transport = _native.Transport(process.runtime, url)
        self.holders: weakref.WeakSet[object] = weakref.WeakSet()
        self.inboxes: set[_native.Inbox[Any]] = set()
        self.has_named_reply_queue = False
        self.is_closed = False

    def is_usable(self) -> bool:
        return not self.is_closed and self.process.pid == os.getpid()


class Process:
    """A forked child makes its own, and leaves its parent's alone."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._links: dict[str, Link] = {}
        self._lock = threading.RLock()
        # The thread inherits the mask. A signal that went to it would not wake the main thread.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.runtime = _native.Runtime()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def hold(self, url: str, holder: object) -> Link:
        with self._lock:
            if url not in self._links:
                self._links[url] = Link(self, url)
            link = self._links[url]
            link.holders.add(holder)
            return link

    def let_go(self, link: Link, holder: object) -> None:
        with self._lock:
            link.holders.discard(holder)
            if link.holders or link.is_closed:
                return
            closing = self._close(link)
        self.wait(closing)

    def wait(self, pending: "_native.Pending[_T]") -> _T:
        """Returns an operation's result. An exception meanwhile, as from Ctrl-C, cancels it."""
        try:
            if _is_patched() and (green := _green()).can_yield():
                green.wait(pending, self._forward_log)
            else:
                while not pending.wait(_TICK_MILLISECONDS):
                    self._forward_log()
            self._forward_log()
        except BaseException:
            pending.cancel()
            raise
        return pending.result()

    def finish(self) -> None:
        """Gives back what has not started, sends the last replies, and says goodbye."""
        for link in list(self._links.values()):
            inboxes = list(link.inboxes)
            for inbox in inboxes:
                inbox.stop()
            # A handler that runs on may yet reply, while its executor holds the exit up.
            if all(inbox.finished().wait(_EXIT_MILLISECONDS) for inbox in inboxes):
                self._close(link).wait(_EXIT_MILLISECONDS)

    def _close(self, link: Link) -> "_native.Pending[object]":
        link.is_closed = True
        self._links.pop(link.url, None)
        return link.transport.close()

    def _forward_log(self) -> None:
        """Waiting threads do this, so that a client needs no thread of its own."""
        for level, created, text in self.runtime.take_log():
            if LOG.isEnabledFor(level):
                record = LOG.makeRecord(LOG.name, level, __file__, 0, "%s", (text,), None)
                record.created, record.msecs = created, created % 1 * 1000
                LOG.handle(record)


_current: Process | None = None
_starting: dict[int, Any] = {}


def current() -> Process:
    global _current
    pid = os.getpid()
    # One lock for each process, since a fork may copy its parent's while that is held.
    with _starting.setdefault(pid, threading.RLock()):
        if _current is None or _current.pid != pid:
            _current = Process()
        return _current


@atexit.register
def _finish() -> None:
    if _current is not None and _current.pid == os.getpid():
        _current.finish()


def _is_patched() -> bool:
    is_patched = getattr(sys.modules.get("eventlet.patcher"), "is_monkey_patched", None)
    return is_patched is not None and bool(is_patched("socket") or is_patched("thread"))


def _green() -> Any:
    from arneb_messaging import green

    return green
