"""A broker that restarts, and a RabbitMQ cluster that loses a host, under peers that stay."""

import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from interop.harness import install
from interop.harness.brokers import RABBITMQ, RabbitMQ
from interop.harness.process import Process, accepts, free_port
from interop.harness.suite import Context
from interop.rpc.peers import Cloud, Peer, equal, unique

_HOSTS = 3
_TRIES_MAX = 40


class Pair:
    """A client and a server on the library, with a call under way when the outage comes."""

    def __init__(self, client: Peer, server: Peer, topic: str) -> None:
        self._client, self._server, self._topic = client, server, topic
        work = {"name": "under way", "seconds": 1}
        self._under_way = client.begin("call", topic=topic, method="work", args=work, timeout=55)
        server.events(1, event="started")

    def call_meanwhile(self) -> None:
        for peer in (self._client, self._server):
            peer.process.wait_until("the loss", _has_noticed(peer))
        command = {"topic": self._topic, "method": "echo", "args": {"value": 7}, "timeout": 55}
        self._meanwhile = self._client.begin("call", **command)

    def check(self) -> None:
        equal((self._under_way(), self._meanwhile()), ("a", 7))
        equal(self._client.call(self._topic, "echo", {"value": 8}, server="a"), 8)
        self._client.cast_work(self._topic, "cast")
        self._server.events(1, event="finished", name="cast")

        # A fanout reaches only the queues that exist, and the server may still be declaring.
        def fanout_arrives() -> bool:
            self._client.cast_work(self._topic, "fanout", fanout=True)
            return bool(self._server.events(event="finished", name="fanout"))

        self._server.process.wait_until("a fanout", fanout_arrives, 60)


def _has_noticed(peer: Peer) -> Callable[[], bool]:
    return lambda: bool(re.search("lost the connection|subscribing again", peer.process.output()))


def ride_out_a_restart(
    clouds: Sequence[Cloud], stop: Callable[[], object], start: Callable[[], object]
) -> None:
    pairs = []
    for cloud in clouds:
        quick = cloud.with_options("rabbit_interval_max=2")
        for start_peer in (quick.rust, quick.driver):
            server = start_peer()
            pairs.append((start_peer(), server, server.serve()))
    running = [Pair(*pair) for pair in pairs]
    stop()
    for pair in running:
        pair.call_meanwhile()
    start()
    for pair in running:
        pair.check()


class Node(RabbitMQ):
    """One host of a cluster. The hosts find each other through one epmd."""

    def __init__(self, folder: Path, number: int, epmd_port: int) -> None:
        seeds = [
            f"cluster_formation.classic_config.nodes.{n} = n{n}@localhost" for n in range(_HOSTS)
        ]
        super().__init__(
            folder, "\n".join(["cluster_formation.peer_discovery_backend = classic_config", *seeds])
        )
        self._settings = {
            "RABBITMQ_NODENAME": f"n{number}@localhost",
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_INETRC": str(folder / "inetrc"),
        }
        # Starting Erlang's usual resolver would print into the line that says the node is up.
        (folder / "inetrc").write_text('{host, {127,0,0,1}, ["localhost"]}.\n{lookup, [file]}.\n')

    def environment(self) -> dict[str, str]:
        return super().environment() | self._settings


def start_cluster(context: Context) -> list[Node]:
    port, cookie = free_port(), unique("cookie")
    command: list[str | Path] = [install.conda(RABBITMQ) / "epmd", "-address", "127.0.0.1"]
    epmd = Process([*command, "-port", str(port)], context.new_folder("epmd") / "log")
    context.cleanup.callback(epmd.kill)
    epmd.wait_until("epmd", lambda: accepts(port))

    nodes = [Node(context.new_folder("node"), number, port) for number in range(_HOSTS)]
    for node in nodes:
        (node.folder / ".erlang.cookie").write_text(cookie)
        (node.folder / ".erlang.cookie").chmod(0o400)
        context.cleanup.callback(node.kill)
    with ThreadPoolExecutor(_HOSTS) as pool:
        list(pool.map(Node.start, nodes))
    joined = nodes[0].ctl("await_online_nodes", str(_HOSTS))
    if joined.code != 0:
        raise install.SetupError(f"{joined.output}\nthe hosts formed no cluster")
    return nodes


def ride_out_the_loss_of_a_host(clouds: Sequence[Cloud], doomed: Node, survivor: Node) -> None:
    def connected_to_doomed(cloud: Cloud, connect: Callable[[Peer], str]) -> tuple[Peer, str]:
        """Peers pick a host at random: this tries until one receives through the doomed host."""
        for _ in range(_TRIES_MAX):
            topic = connect(peer := cloud.rust())
            ports = re.findall(r"connected to the broker host=\S+:(\d+)", peer.process.output())
            if int(ports[0]) == doomed.port:
                return peer, topic
            peer.kill()
        raise AssertionError(f"no peer in {_TRIES_MAX} chose the first host")

    pairs = []
    for cloud in clouds:
        server, topic = connected_to_doomed(cloud, Peer.serve)

        def call(peer: Peer, topic: str = topic) -> str:
            return str(peer.call(topic, "echo", {"value": topic}))

        pairs.append((connected_to_doomed(cloud, call)[0], server, topic))
    # This server keeps its connection, and loses the queues that an earlier one left on the host.
    earlier, topic = connected_to_doomed(clouds[0], Peer.serve)
    earlier.do("stop")
    bystander = replace(clouds[0], base_url=survivor.transport_url).rust()
    pairs.append((pairs[0][0], bystander, bystander.serve(topic)))

    running = [Pair(*pair) for pair in pairs]
    doomed.kill()
    for pair in running:
        pair.call_meanwhile()
    for pair in running:
        pair.check()
