"""Moves from RabbitMQ under oslo.messaging's traffic, and both of its queue modes at once."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from interop.harness.brokers import RabbitMQ
from interop.harness.pytests import pytest_venv, run_pytest
from interop.harness.suite import Context, Result, Suite
from interop.migrate import guide
from interop.migrate.traffic import Traffic
from interop.rpc.outages import start_cluster


def remarked(test: str, body: Callable[[], str]) -> Result:
    """As `check`, for a test that returns a remark."""
    try:
        return Result(test, remark=body())
    except Exception:
        return Result(test, traceback.format_exc())


def _swap_under_traffic(context: Context, olds: Sequence[RabbitMQ]) -> str:
    """One vhost is in kolla-ansible's mode, and one has oslo.messaging's defaults."""
    hosts = ",".join(f"guest:guest@127.0.0.1:{old.port}" for old in olds)
    clouds = []
    for vhost, is_kolla in (("kolla", True), ("default", False)):
        olds[0].api("PUT", ("vhosts", vhost), {})
        clouds.append(traffic := Traffic(context, f"rabbit://{hosts}/{vhost}"))
        traffic.add_server(is_kolla)
        traffic.add_server(is_kolla)
        traffic.add_sender(is_kolla)
    for traffic in clouds:
        traffic.go_on()
    _, outage = guide.swap_in_place(context, olds)
    for traffic in clouds:
        traffic.go_on()
    return "; ".join([*(traffic.finish() for traffic in clouds), outage])


def _both_modes(context: Context, is_kolla_first: bool) -> str:
    traffic = Traffic(context, context.arneb("--relaxed-redeclaration").transport_url)
    modes = (is_kolla_first, not is_kolla_first)
    for is_kolla in modes:
        traffic.add_server(is_kolla)
    for is_kolla in modes:
        traffic.add_sender(is_kolla)
    traffic.go_on()
    return traffic.finish()


def _modes_clash(context: Context) -> str:
    traffic = Traffic(context, context.arneb().transport_url)
    traffic.add_server(is_kolla=False)
    late = traffic.launch("serve", is_kolla=True)
    assert late.wait(60) == 1 and "PRECONDITION_FAILED" in late.output(), late.output()
    return ""


def _run(context: Context) -> Iterator[Result]:
    old, new = context.rabbitmq(), context.arneb()
    env = {"ARNEB": str(context.binary), "PORTS": f"{old.port} {new.port}"}
    env["HTTP_PORTS"] = f"{old.http_port} {new.http_port}"
    venv = pytest_venv("migrate", "amqp==5.4.2")
    yield from run_pytest(context, venv, Path(__file__).parent, ["test_source.py"], env)
    tests: dict[str, Callable[[Context], str]] = {
        "a move in place loses no call, cast or fanout": partial(_swap_under_traffic, olds=[old]),
        "both modes at once, classic first": partial(_both_modes, is_kolla_first=False),
        "both modes at once, quorum first": partial(_both_modes, is_kolla_first=True),
        "without the setting the modes clash": _modes_clash,
    }
    for name, test in tests.items():
        if context.selects(name):
            yield remarked(name, partial(test, context))


def _run_on_clusters(context: Context) -> Iterator[Result]:
    swap = partial(_swap_under_traffic, context, start_cluster(context))
    yield remarked("a move of three nodes loses no call, cast or fanout", swap)


SUITES = [
    Suite("migrate", "arneb migrate and its guide, under oslo.messaging", _run, needs_arneb=True),
    Suite("migrate-cluster", "the same from three RabbitMQs", _run_on_clusters, slow=True),
]
