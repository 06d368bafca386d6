"""`arneb up` on three nodes that share a PostgreSQL database."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from urllib.error import HTTPError

from interop.harness import process
from interop.harness.brokers import Arneb
from interop.harness.process import free_port
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service
from interop.volume.postgres import Postgres
from interop.volume.service import Up


class Site:
    """The settings of three nodes, none of which has been started."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.peers = {number: f"localhost:{free_port()}" for number in (1, 2, 3)}
        self.secret = context.new_folder("secret") / "secret"
        self.secret.write_text(secrets.token_hex())
        self.database = f"{Postgres(context).url}/postgres"

    def flags(self, number: int, listed: tuple[int, ...] = (1, 2, 3)) -> list[str]:
        members = ",".join(f"{it}={self.peers[it]}" for it in listed)
        return [f"--node={number}", f"--cluster={members}", f"--cluster-secret-file={self.secret}"]

    def up(self, number: int, listed: tuple[int, ...] = (1, 2, 3)) -> Up:
        """Starts a node with a zone of its own, and does not wait for its volume service."""
        flags = [*self.flags(number, listed), f"--zone=zone{number}", "--backend=disk=10"]
        folder, binary = self.context.new_folder("up"), service.binary(self.context)
        node = Up(folder, binary, *flags, env={"ARNEB_VOLUME_DATABASE": self.database})
        self.context.cleanup.callback(node.kill)
        Arneb.start(node)
        return node


def _wait_until_up(node: Up, count: int = 1) -> None:
    node.process.wait_until("volumes", lambda: node.process.output().count("Arneb is up") >= count)


def _leader(asked: Arneb) -> int:
    return int(next(it["number"] for it in asked.api("GET", "nodes") if it["leader"]))


def _wait_until_consuming(asked: Arneb, numbers: set[int]) -> None:
    """The service also finds its work in the database, so a volume alone proves no messaging."""

    def consume() -> bool:
        with suppress(OSError):
            queues = {it["name"] for it in asked.api("GET", "queues/volume") if it["consumers"]}
            return all(f"cinder-volume.arneb{number}@disk" in queues for number in numbers)
        return False

    asked.process.wait_until("every backend's consumer", consume, 30)


def _assert_login_is_reserved(asked: Arneb) -> None:
    try:
        asked.api("DELETE", "users/arneb-volume")
    except HTTPError as refusal:
        assert refusal.code == 400, refusal
    else:
        raise AssertionError("the service's user was deleted")


def every_node_serves_volumes_across_a_kill_of_the_leader(site: Site) -> None:
    nodes = {number: site.up(number) for number in site.peers}
    for node in nodes.values():
        _wait_until_up(node)
    made = {it: nodes[it % 3 + 1].volumes.create(availability_zone=f"zone{it}") for it in nodes}
    for number, volume in made.items():
        assert (nodes[number].data_dir / "volumes" / "disk" / f"volume-{volume}").exists()

    leader = _leader(nodes[1])
    nodes[leader].kill()
    one, other = sorted(nodes.keys() - {leader})
    _wait_until_consuming(nodes[one], {one, other})
    nodes[one].volumes.create(availability_zone=f"zone{other}")
    nodes[other].volumes.delete(made[one])
    _assert_login_is_reserved(nodes[one])

    nodes[leader].start()
    _wait_until_consuming(nodes[one], set(nodes))
    nodes[one].volumes.delete(made[leader])
    for node in nodes.values():
        node.stop()


def one_node_serves_volumes_under_a_leader_that_does_not(site: Site) -> None:
    brokers = [site.context.arneb(*site.flags(number)) for number in (1, 2)]
    brokers[0].process.wait_until("a leader", lambda: "INFO ready" in brokers[0].process.output())
    node = site.up(3)
    _wait_until_up(node)
    assert _leader(node) != 3
    _wait_until_consuming(node, {3})
    node.volumes.create()
    _assert_login_is_reserved(node)
    node.stop()


def a_node_that_joins_another_keeps_its_volumes(site: Site) -> None:
    first, second = (site.up(number, (number,)) for number in (1, 2))
    _wait_until_up(first)
    _wait_until_up(second)
    volume = second.volumes.create(availability_zone="zone2")
    api = f"--api={second.http_url}"
    joined = process.run([second.binary, "ctl", api, "join_cluster", site.peers[1]], 90)
    assert joined.code == 0, joined.output
    _wait_until_up(second, 2)
    _wait_until_consuming(first, {1, 2})
    first.volumes.delete(volume)
    second.stop()
    first.stop()


def _run(context: Context) -> Iterator[Result]:
    for test in (
        every_node_serves_volumes_across_a_kill_of_the_leader,
        one_node_serves_volumes_under_a_leader_that_does_not,
        a_node_that_joins_another_keeps_its_volumes,
    ):
        if context.selects(test.__name__):
            with ExitStack() as cleanup:
                result = check(
                    test.__name__, partial(test, Site(replace(context, cleanup=cleanup)))
                )
            yield result


SUITE = Suite("cluster-up", "`arneb up` on three nodes and PostgreSQL", _run, needs_arneb=True)
