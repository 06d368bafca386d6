"""Programs that the tests run whole: `scripts NAME URL EXCHANGE TOPIC`."""

from interop.driver.patching import IS_GREEN  # isort: skip

import atexit
import datetime
import decimal
import ipaddress
import json
import logging
import math
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_config import cfg

_NAME, _URL, _EXCHANGE, _TOPIC = sys.argv[1:]


def _transport(url: str = _URL) -> Any:
    return oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), url)


def _client(url: str = _URL, **options: Any) -> Any:
    target = oslo_messaging.Target(topic=_TOPIC)
    return oslo_messaging.get_rpc_client(_transport(url), target, **{"timeout": 30} | options)


def _serve(endpoint: object, topic: str = _TOPIC) -> Any:
    target = oslo_messaging.Target(topic=topic, server="script")
    server = oslo_messaging.get_rpc_server(_transport(), target, [endpoint])
    server.start()
    return server


class _Echo:
    def echo(self, _context: object, value: object) -> object:
        return value

    def opaque(self, _context: object) -> object:
        return object()


def send_odd_values() -> None:
    """Sends a cast, a call that nobody answers, and both forms of notification."""
    moment = datetime.datetime(2031, 5, 6, 7, 8, 9, 10)
    plain = [math.nan, -math.inf, 2**80, 1e22, -0.0, 'é\U0001f600\ud800\x7f"\n', {1: (True, None)}]
    converted = [moment, moment.date(), uuid.UUID(int=7), b"bytes", decimal.Decimal("1.50")]
    rare = [{3}, range(2), ipaddress.ip_address("::1")]
    client = _client(timeout=600, call_monitor_timeout=1).prepare(version="1.2", namespace="n")
    client.cast({"when": moment, "é": None}, "m", value=plain + converted + rare)
    try:
        client.call({"a": 1}, "m", value=plain)
    except oslo_messaging.MessagingTimeout as error:
        print(str(error).startswith("Timed out waiting for a reply to message ID "))
    transport = oslo_messaging.get_notification_transport(cfg.ConfigOpts(), _URL)
    for driver in ("messaging", "messagingv2"):
        notifier = oslo_messaging.Notifier(transport, "script", driver=driver, topics=[_TOPIC])
        notifier.info({}, "event", plain + converted)


def echo_odd_values() -> None:
    server, client = _serve(_Echo()), _client()
    value = [math.nan, math.inf, 2**80, "\ud800", {"a": [[]]}]
    assert repr(client.call({"odd": math.nan}, "echo", value=value)) == repr(value)
    try:
        client.call({}, "opaque")
    except ValueError as error:
        print(str(error).splitlines()[0])
    server.stop()
    server.wait()


def make_mistakes() -> None:
    """Prints the classes of the exception that each mistake raises, and its text."""
    circle: list[object] = []
    circle.append(circle)
    deep: list[object] = []
    for _ in range(100_000):
        deep = [deep]
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"{_URL.partition(':')[0]}://guest:hunter2@127.0.0.1:{unused.getsockname()[1]}/"
        wrong_login = _URL.replace("guest:guest", "guest:hunter2")
        must_route = oslo_messaging.TransportOptions(at_least_once=True)
        mistakes: dict[str, Callable[[], object]] = {
            "unknown option": lambda: _transport(f"{wrong_login}&qourum=1"),
            "bad option": lambda: _transport(f"{wrong_login}&ssl=maybe"),
            "contradiction": lambda: _client(f"{_URL}&rabbit_stream_fanout=1").cast({}, "m"),
            "old TLS": lambda: _client(f"{_URL}&ssl=1&ssl_version=none").cast({}, "m"),
            "wrong password": lambda: _client(wrong_login).cast({}, "m"),
            "wrong vhost": lambda: _client(_URL.replace("/?", "/absent?")).cast({}, "m"),
            "no broker": lambda: _client(dead, retry=0).cast({}, "m"),
            "no broker twice": lambda: _client(dead, retry=1).cast({}, "m"),
            "opaque value": lambda: _client().cast({}, "m", value=object()),
            "opaque key": lambda: _client().cast({}, "m", value={(1, 2): 3}),
            "circle": lambda: _client().cast({}, "m", value=circle),
            "depth": lambda: _client().cast({}, "m", value=deep),
            "no context": lambda: _client().cast(None, "m"),
            "long topic": lambda: _client().prepare(topic="t" * 256).cast({}, "m"),
            "no server": lambda: _client(timeout=0.2).call({"auth_token": "hunter2"}, "m"),
            "no server for a cast": lambda: _client().cast({}, "m"),
            "no route": lambda: _client(transport_options=must_route).cast({}, "m"),
            "other mode": lambda: [
                _serve(_Echo(), f"{_TOPIC}-taken"),
                oslo_messaging.get_rpc_server(
                    _transport(f"{_URL}&amqp_auto_delete=1"),
                    oslo_messaging.Target(topic=f"{_TOPIC}-taken", server="other"),
                    [],
                ).start(),
            ],
        }
        outcomes = {name: _outcome(mistake) for name, mistake in mistakes.items()}
    print(json.dumps(outcomes), flush=True)
    os._exit(0)  # the rabbit driver's threads never end


def _outcome(mistake: Callable[[], object]) -> tuple[list[str], str]:
    try:
        mistake()
    except Exception as error:
        return [kind.__name__ for kind in type(error).__mro__], str(error)
    return ["nothing"], ""


def fork_workers() -> None:
    """As a service's master does, uses its transport and then forks workers that use it too."""
    client, own_topic = _client(), f"{_TOPIC}-own"
    server = _serve(_Echo(), own_topic)
    assert client.call({}, "echo", value="master") == "master"
    workers = []
    for number in range(3):
        if (pid := os.fork()) == 0:
            if IS_GREEN:
                sys.modules["eventlet"].hubs.use_hub()  # as oslo.service does
            for count in range(10):
                assert client.call({}, "echo", value=[number, count]) == [number, count]
                client.cast({}, "work", name=f"{number}.{count}", seconds=0)
            client.transport.cleanup()
            return
        workers.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in workers] == [0, 0, 0]
    assert client.prepare(topic=own_topic).call({}, "echo", value="still") == "still"
    server.stop()
    server.wait()


def wait_for_ctrl_c() -> None:
    client = _client(timeout=600)
    try:
        client.call({}, "work", name="endless", seconds=600)
    except KeyboardInterrupt:
        print(client.call({}, "echo", value="interrupted, and still working"))


def work_while_waiting() -> None:
    """The first call is answered only after a thread that starts later has made 200 at once."""
    client = _client()
    released, answers = threading.Event(), []

    class Gate:
        def wait(self, _context: object) -> bool:
            return released.wait(60)

    def call(number: int) -> None:
        answers.append(client.call({}, "echo", value=number))

    def crowd() -> None:
        callers = [threading.Thread(target=call, args=[number]) for number in range(200)]
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
        released.set()

    server = _serve(Gate(), f"{_TOPIC}-gate")
    descriptor_count = len(os.listdir("/proc/self/fd"))
    threading.Timer(0.1, crowd).start()
    assert client.prepare(topic=f"{_TOPIC}-gate").call({}, "wait")
    assert sorted(answers) == list(range(200))
    assert len(os.listdir("/proc/self/fd")) < descriptor_count + 5
    server.stop()
    server.wait()


def exit_in_the_midst() -> None:
    """Ends with a server that runs, threads that call, and a last word from an exit handler."""
    client, own = _client(), f"{_TOPIC}-own"
    _serve(_Echo(), own)
    has_called = threading.Event()

    def call_for_ever() -> None:
        while True:
            _outcome(lambda: client.prepare(topic=own).call({}, "echo", value=1))
            has_called.set()

    for _ in range(4):
        threading.Thread(target=call_for_ever, daemon=True).start()
    has_called.wait()
    time.sleep(0.05)


if __name__ == "__main__":
    logging.basicConfig(level=logging.CRITICAL if _URL.startswith("rabbit") else logging.WARNING)
    oslo_messaging.set_transport_defaults(control_exchange=_EXCHANGE)
    if _NAME == "exit_in_the_midst":
        # It is registered before the driver's own handler, and so runs after it.
        atexit.register(lambda: _client().cast({}, "work", name="last word", seconds=0))
    globals()[_NAME]()
