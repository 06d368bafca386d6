"""Monitoring and provisioning tools see on Arneb what they see on RabbitMQ."""

from collections.abc import Callable, Iterator
from functools import partial

from interop.harness import install, process
from interop.harness.brokers import QUICK_SAMPLES, Broker, RabbitMQ
from interop.harness.suite import Context, Result, Suite, check
from interop.monitoring import api, metrics
from interop.monitoring.scene import set_scene

# A plugin of Debian's nagios-plugins-rabbitmq, its flags, its exit status, and what it must print.
_NAGIOS = (
    ("aliveness", "", 0, "vhost: /"),
    ("server", "--node localhost", 0, "Process OK"),
    ("watermark", "--node localhost", 0, "OK"),
    ("partition", "--node localhost", 0, "OK"),
    ("connections", "", 0, "connections OK (1)"),
    # It counts one too few of everything, on RabbitMQ as well.
    ("objects", "", 0, "queue=2"),
    ("overview", "", 0, "messages_ready OK (6)"),
    ("queue", "--queue classic", 0, "messages_unacknowledged OK (2)"),
    ("queue", "--queue quorum --warning 1,1,1,1 --critical 3,9,9,9", 2, "messages CRITICAL (4)"),
)


def _nagios(broker: Broker, plugin: str, flags: str, code: int, text: str) -> None:
    target = ["-H", "127.0.0.1", "--port", str(broker.http_port), "--noproxy"]
    finished = process.run([f"check_rabbitmq_{plugin}", *target, *flags.split()], 60)
    assert finished.code == code and text in finished.output, finished.output


def _rabbitmq(context: Context, metrics_port: int) -> RabbitMQ:
    listener = f"prometheus.tcp.ip = 127.0.0.1\nprometheus.tcp.port = {metrics_port}"
    rabbitmq = context.rabbitmq(f"{QUICK_SAMPLES}\n{listener}")
    command = ["rabbitmq-plugins", "enable", "rabbitmq_prometheus"]
    enabling = process.run(command, 120, rabbitmq.environment())
    if enabling.code != 0:
        raise install.SetupError(enabling.output)
    return rabbitmq


def _run(context: Context) -> Iterator[Result]:
    our_port, their_port = process.free_port(), process.free_port()
    arneb = context.arneb(
        "--node-name", "rabbit@localhost", "--prometheus", f"127.0.0.1:{our_port}"
    )
    rabbitmq = _rabbitmq(context, their_port)
    for broker in (arneb, rabbitmq):
        context.cleanup.callback(set_scene(broker).close)

    # In this order, since the later ones change what the earlier ones count.
    tests: dict[str, Callable[[], None]] = {}
    for path in metrics.PATHS:
        tests[path] = partial(metrics.compare, our_port, their_port, path)
    for plugin, flags, code, text in _NAGIOS:
        tests[f"check_rabbitmq_{plugin} {flags}"] = partial(
            _nagios, arneb, plugin, flags, code, text
        )
    for path in api.FIELDS:
        tests[f"the fields of {path}"] = partial(api.compare_fields, arneb, rabbitmq, path)
    for method, path, body in api.REQUESTS:
        tests[f"{method} {path}"] = partial(
            api.compare_verdict, arneb, rabbitmq, method, path, body
        )
    tests["the keys of bindings"] = partial(api.compare_binding_keys, arneb, rabbitmq)
    yield from (check(test, body) for test, body in tests.items() if context.selects(test))


SUITE = Suite(
    "monitoring",
    "metrics, fields and health checks, compared with RabbitMQ",
    _run,
    needs_arneb=True,
)
