"""oslo.messaging with three hosts in its URL, and the console, on a cluster."""

import itertools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from interop.cluster import failovers
from interop.console.suite import browser_venv
from interop.harness import process
from interop.harness.cluster import Cluster
from interop.harness.suite import Context, Result, Suite, check
from interop.rpc.peers import MODES, Cloud, Raised, equal, unique


class Repeated:
    """Does something again and again, and notes each time that it succeeds."""

    def __init__(self, pool: ThreadPoolExecutor, action: Callable[[str], object]) -> None:
        self.succeeded: list[str] = []
        self._must_stop = threading.Event()
        self._running = pool.submit(self._repeat, action)

    def _repeat(self, action: Callable[[str], object]) -> None:
        for name in map(str, itertools.count()):
            if self._must_stop.wait(0.01):
                return
            # oslo.messaging takes a redelivery for a duplicate, so a call under way can time out.
            with suppress(Raised):
                action(name)
                self.succeeded.append(name)

    def wait_for_more(self, cluster: Cluster) -> None:
        goal = len(self.succeeded) + 20
        alive = next(node for node in cluster.nodes if node.process.wait(0) is None)
        alive.process.wait_until("progress", lambda: len(self.succeeded) >= goal, 60)

    def stop(self) -> None:
        self._must_stop.set()
        self._running.result()


def _ride_out_a_kill(context: Context, cluster: Cluster, mode: str) -> None:
    cloud = Cloud(context, cluster.transport_url, MODES[mode], unique(mode), context.cleanup)
    client, server, absent = cloud.python(), cloud.python(), cloud.python()
    topic, parked = server.serve(), absent.serve()
    equal(client.call(parked, "echo", {"value": 1}), 1)
    absent.kill()

    def call(name: str) -> None:
        equal(client.call(topic, "echo", {"value": name}, timeout=5), name)

    with ThreadPoolExecutor() as pool:
        calls, casts = Repeated(pool, call), Repeated(pool, partial(client.cast_work, parked))
        try:
            casts.wait_for_more(cluster)
            cluster.leader().kill()
            calls.wait_for_more(cluster)
            casts.wait_for_more(cluster)
        finally:
            calls.stop()
            casts.stop()
            cluster.restore()
    server.serve(parked)
    for name in casts.succeeded:
        server.events(1, event="finished", name=name)


def _console_shows_roles(cluster: Cluster) -> None:
    command = [str(browser_venv() / "python"), "-m", "interop.cluster.console"]
    finished = process.run([*command, cluster.follower().http_url], 90)
    assert finished.code == 0, finished.output


def _run(context: Context) -> Iterator[Result]:
    cluster = context.cluster()
    tests = {
        f"{mode} calls and casts go on across a kill of the leader": partial(
            _ride_out_a_kill, context, cluster, mode
        )
        for mode in MODES
    }
    for mode in MODES:
        name = f"{mode} calls on the followers never fail or reconnect across kills and a freeze"
        tests[name] = partial(failovers.calls_ride_out_failovers, context, cluster, mode)
    nack = partial(failovers.a_nack_costs_a_reconnect, context, cluster)
    tests["oslo.messaging takes a nack for a lost connection"] = nack
    tests["the console shows roles through a follower"] = partial(_console_shows_roles, cluster)
    yield from (check(name, test) for name, test in tests.items() if context.selects(name))


SUITE = Suite("cluster", "oslo.messaging and the console on a cluster", _run, needs_arneb=True)
