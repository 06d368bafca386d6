"""Real oslo.messaging on a cluster's followers, while the leader is killed and frozen."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from interop.harness.brokers import Arneb
from interop.harness.cluster import Cluster
from interop.harness.suite import Context
from interop.rpc.peers import MODES, Cloud, Peer, equal, unique

KILL_COUNT = 10
# Far past the two seconds after which the others elect, and the four after which a node gives up.
FREEZE_SECONDS = 12
CALLER_COUNT = 4


def _cloud(context: Context, node: Arneb, mode: str, exchange: str) -> Cloud:
    url = f"rabbit://guest:guest@127.0.0.1:{node.port}/"
    return Cloud(context, url, MODES[mode], exchange, context.cleanup)


class Callers:
    """Threads that call without a pause. Any failure of a call ends the check."""

    def __init__(self, pool: ThreadPoolExecutor, client: Peer, topic: str) -> None:
        self._waits: list[float] = []
        self._must_stop = threading.Event()
        self._running = [pool.submit(self._call, client, topic) for _ in range(CALLER_COUNT)]

    def _call(self, client: Peer, topic: str) -> None:
        for value in itertools.count():
            if self._must_stop.wait(0.01):
                return
            began = time.monotonic()
            equal(client.call(topic, "echo", {"value": value}, timeout=20), value)
            self._waits.append(time.monotonic() - began)

    def longest_wait(self, node: Arneb) -> float:
        """Waits for some more calls, and returns the longest since the last time."""
        goal = len(self._waits) + 10 * CALLER_COUNT

        def has_gone_on() -> bool:
            for ended in (caller for caller in self._running if caller.done()):
                ended.result()
            return len(self._waits) >= goal

        node.process.wait_until("more calls", has_gone_on, 60)
        waits, self._waits = self._waits, []
        return max(waits)

    def stop(self) -> None:
        self._must_stop.set()
        for caller in self._running:
            caller.result()


@contextmanager
def _frozen(node: Arneb) -> Iterator[None]:
    os.kill(node.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(node.process.pid, signal.SIGCONT)


def _lead_on_first(cluster: Cluster) -> Arneb:
    cluster.restore()
    cluster.nodes[0].api("PUT", "cluster/leader", {"number": 1})
    return cluster.nodes[0]


def _connections(node: Arneb) -> set[str]:
    return {connection["name"] for connection in node.api("GET", "connections")}


def calls_ride_out_failovers(context: Context, cluster: Cluster, mode: str) -> None:
    leader, exchange = _lead_on_first(cluster), unique(mode)
    _, callers_node, servers_node = cluster.nodes
    of_others = _connections(leader)
    client = _cloud(context, callers_node, mode, exchange).python()
    server = _cloud(context, servers_node, mode, exchange).python()
    with ThreadPoolExecutor() as pool:
        callers = Callers(pool, client, server.serve())
        try:
            callers.longest_wait(callers_node)
            new = _connections(leader) - of_others
            connected = {name for name in new if not name.endswith(f":{leader.port}")}
            at_kills = []
            for _ in range(KILL_COUNT):
                leader.kill()
                at_kills.append(callers.longest_wait(callers_node))
                _lead_on_first(cluster)
            with _frozen(leader):
                time.sleep(FREEZE_SECONDS)
                at_freeze = callers.longest_wait(callers_node)
            _lead_on_first(cluster)
            at_thaw = callers.longest_wait(callers_node)
            dropped = connected - _connections(leader)
        finally:
            callers.stop()
            cluster.restore()
    waits = f"{max(at_kills):.2f} s at a kill, {at_freeze:.2f} s frozen, {at_thaw:.2f} s thawed"
    print(f"  the longest call took {waits}")
    assert connected and not dropped, f"these connections were dropped: {dropped}"
    client.kill()
    server.kill()


def a_nack_costs_a_reconnect(context: Context, cluster: Cluster) -> None:
    """This is why a failover sends a publish again, and does not refuse it."""
    node = cluster.follower()
    cloud = _cloud(context, node, "default", unique("nack"))
    client, absent = cloud.python(), cloud.python()
    topic = absent.serve()
    equal(client.call(topic, "echo", {"value": 1}), 1)
    absent.kill()
    full = {"max-length": 0, "overflow": "reject-publish"}
    node.api("PUT", f"policies/%2F/{topic}", {"pattern": f"^{topic}$", "definition": full})
    connected = _connections(node)

    result = client.begin("call", topic=topic, method="echo", args={"value": 2}, timeout=20)
    complaint = "is unreachable: . Trying again in 1 seconds"
    client.process.wait_until("a complaint", lambda: complaint in client.process.output(), 20)
    node.api("DELETE", f"policies/%2F/{topic}")
    cloud.python().serve(topic)
    equal(result(), 2)
    assert connected - _connections(node), "it has kept all its connections"
