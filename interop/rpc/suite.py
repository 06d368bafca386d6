"""Runs the tests of this folder on each broker, in each mode."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import ModuleType

from interop.harness.brokers import Broker
from interop.harness.suite import Context, Result, Suite, check
from interop.rpc import (
    outages,
    test_exchanges,
    test_options,
    test_programs,
    test_promises,
    test_rabbitmq,
)
from interop.rpc.peers import MODES, Cloud, Peer, example, unique
from interop.rpc.tls import Tls

Test = Callable[..., object]

# A client and a server. `python` is on the rabbit driver, and `driver` on `arneb`.
_PAIRS: dict[str, tuple[Callable[[Cloud], Peer], Callable[[Cloud], Peer]]] = {
    "rust-client": (Cloud.rust, Cloud.python),
    "python-client": (Cloud.python, Cloud.rust),
    "driver-client": (Cloud.driver, Cloud.python),
    "driver-server": (Cloud.python, Cloud.driver),
}


def selected_tests(context: Context, module: ModuleType, label: str) -> Iterator[tuple[str, Test]]:
    for name, test in vars(module).items():
        if name.startswith("test_") and context.selects(full := f"{label} {name[5:]}"):
            yield full, test


def _cloud(context: Context, url: str, mode: str) -> Cloud:
    return Cloud(context, url, MODES[mode], unique(mode), context.cleanup)


def _alone(test: Test, cloud: Cloud, *arguments: object) -> None:
    """Runs a test whose peers end with it."""
    with ExitStack() as cleanup:
        test(replace(cloud, cleanup=cleanup), *arguments)


def _exchanges(cloud: Cloud, mode: str, label: str) -> list[Result]:
    tests = list(selected_tests(cloud.context, test_exchanges, f"{mode} {label}"))
    if not tests:
        return []
    client, server = (start(cloud) for start in _PAIRS[label])
    return [check(name, partial(test, client, server)) for name, test in tests]


def _promises(cloud: Cloud, mode: str) -> list[Result]:
    tests = list(selected_tests(cloud.context, test_promises, mode))
    python = cloud.python() if tests else None
    return [check(name, partial(_alone, test, cloud, python)) for name, test in tests]


def _each_in_a_cloud(context: Context, url: str, module: ModuleType, label: str) -> list[Result]:
    tests = selected_tests(context, module, label)
    return [
        check(name, partial(_alone, test, _cloud(context, url, "default"))) for name, test in tests
    ]


def _run(context: Context, broker: Broker, with_programs: bool) -> Iterator[Result]:
    url = broker.transport_url
    groups = [partial(_each_in_a_cloud, context, url, test_options, "options")]
    if with_programs:
        groups.append(partial(_each_in_a_cloud, context, url, test_programs, "programs"))
    for mode in MODES:
        cloud = _cloud(context, url, mode)
        groups.append(partial(_promises, cloud, mode))
        groups += [partial(_exchanges, cloud, mode, label) for label in _PAIRS]
    example("interop-peer")
    # The groups mostly wait, so two at a time still leave a small machine some room.
    with ThreadPoolExecutor(2) as pool:
        for results in pool.map(lambda group: group(), groups):
            yield from results

    if context.selects(name := "client and server ride out a restart"):
        clouds = [_cloud(context, url, mode) for mode in MODES]
        stop = partial(broker.process.terminate, 60)
        yield check(name, partial(outages.ride_out_a_restart, clouds, stop, broker.start))


def _on_arneb(context: Context) -> Iterator[Result]:
    return _run(context, context.broker(), with_programs=context.binary is not None)


def _on_rabbitmq(context: Context) -> Iterator[Result]:
    tls = Tls(context.new_folder("tls"))
    broker = context.rabbitmq(tls.rabbitmq_config())
    for name, test in selected_tests(context, test_rabbitmq, "rabbitmq"):
        cloud = _cloud(context, broker.transport_url, "default")
        yield check(name, partial(_alone, test, cloud, broker, tls))
    yield from _run(context, broker, with_programs=False)


def _on_a_cluster(context: Context) -> Iterator[Result]:
    if context.selects(name := "client and server ride out the loss of a host"):
        example("interop-peer")
        nodes = outages.start_cluster(context)
        url = "rabbit://" + ",".join(f"guest:guest@127.0.0.1:{node.port}" for node in nodes) + "/"
        clouds = [_cloud(context, url, mode) for mode in MODES]
        yield check(name, partial(outages.ride_out_the_loss_of_a_host, clouds, *nodes[:2]))


SUITES = [
    Suite("rpc", "the RPC library, its commands and examples, with oslo.messaging", _on_arneb),
    Suite("rpc-rabbitmq", "the RPC library with oslo.messaging, on RabbitMQ", _on_rabbitmq),
    Suite(
        "rpc-cluster",
        "the RPC library on three RabbitMQs, of which one dies",
        _on_a_cluster,
        slow=True,
    ),
]
