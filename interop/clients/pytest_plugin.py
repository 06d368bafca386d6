"""Inside a library's pytest: leaves tests out, and lets the rest reach the broker alone."""

import os
import re
import socket
import sys
from collections.abc import Generator
from typing import Any

import pytest

_DEFAULT_PORT = 5672
_PORT, _HTTP_PORT = map(int, os.environ["INTEROP_PORTS"].split())
_resolve = socket.getaddrinfo
_connections: list[object] = []


def _resolve_to_broker(host: Any, port: Any, *args: Any, **kwargs: Any) -> Any:
    """AMQPStorm's tests have no setting for the port."""
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise PermissionError(f"not the broker: {host}")
    return _resolve(host, _PORT if port == _DEFAULT_PORT else port, *args, **kwargs)


def _guard(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.connect":
        address = arguments[1]
        if address not in (("127.0.0.1", _PORT), ("127.0.0.1", _HTTP_PORT)):
            raise PermissionError(f"not the broker: {address}")
        _connections.append(address)


def pytest_configure() -> None:
    socket.getaddrinfo = _resolve_to_broker
    sys.addaudithook(_guard)


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    left_out = re.compile(os.environ["INTEROP_LEFT_OUT"])
    items[:] = [i for i in items if not left_out.search(" ".join([i.nodeid, *i.fixturenames]))]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown() -> Generator[None, None, None]:
    yield
    reached = bool(_connections)
    _connections.clear()
    assert reached, "the test never reached the broker"
