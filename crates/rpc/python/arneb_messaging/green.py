"""Waiting as a green thread. This is imported only in a process that eventlet has patched."""

import itertools
import os
import weakref
from collections.abc import Callable
from typing import Any

import eventlet
from eventlet import hubs
from eventlet.semaphore import Semaphore

from arneb_messaging import _native

_TICK_SECONDS = 1


class _Switchboard:
    """Wakes the green threads of one hub, which all wait on one descriptor."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._bell = _native.Bell()
        self._tokens = itertools.count()
        self._waiters: dict[int, Any] = {}
        self._is_listening = False
        hubs.notify_opened(self._bell.fileno())

    def wait(self, pending: "_native.Pending[Any]", tick: Callable[[], None]) -> None:
        token, rung = next(self._tokens), Semaphore(0)
        try:
            while not pending.poll(self._bell, token):
                self._waiters[token] = rung
                if not self._is_listening:
                    self._is_listening = True
                    eventlet.spawn_n(self._listen)
                if not rung.acquire(timeout=_TICK_SECONDS):
                    tick()
        finally:
            self._waiters.pop(token, None)

    def _listen(self) -> None:
        """Ends when nobody waits, so that a hub whose thread has ended can be freed."""
        try:
            while self._waiters:
                hubs.trampoline(self._bell.fileno(), read=True)
                if self.pid != os.getpid():
                    return  # A fork has copied this green thread, and the rings are the parent's.
                for token in self._bell.take():
                    if (rung := self._waiters.pop(token, None)) is not None:
                        rung.release()
        finally:
            self._is_listening = False


_switchboards: "weakref.WeakKeyDictionary[Any, _Switchboard]" = weakref.WeakKeyDictionary()


def can_yield() -> bool:
    """The hub itself cannot, and that is where a signal's handler may run."""
    return eventlet.getcurrent() is not hubs.get_hub().greenlet


def wait(pending: "_native.Pending[Any]", tick: Callable[[], None]) -> None:
    """Lets other green threads run until `pending` is done, and calls `tick` now and then."""
    hub = hubs.get_hub()
    switchboard = _switchboards.get(hub)
    if switchboard is None or switchboard.pid != os.getpid():
        switchboard = _switchboards[hub] = _Switchboard()
    switchboard.wait(pending, tick)
