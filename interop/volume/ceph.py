"""Volumes on a real Ceph: the drivers' contract, os-brick, and nodes that share a pool."""

import json
import os
import random
import re
import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from interop.cinder.api import BlockStorage
from interop.harness import install
from interop.harness.process import Process, accepts, free_port, run
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import brick, service
from interop.volume.contract import contract, os_brick

_TOOL = install.INTEROP / "ceph"
# A killed client keeps its images busy for the first time; the second bounds a frozen cluster.
_QUICK = "osd_client_watch_timeout = 5\nrados_osd_op_timeout = 10"


class Ceph:
    def __init__(self, context: Context, conf: str = _QUICK) -> None:
        self._port = str(free_port())
        context.cleanup.callback(install.step, _TOOL, "stop", self._port)
        data = context.new_folder("ceph")
        install.step(_TOOL, "start", self._port, data, env={"CEPH_EXTRA_CONF": conf})
        self.runner: list[str | Path] = [_TOOL, "run", self._port]
        exports = shlex.split(run([_TOOL, "env", self._port], 60).output)[1:]
        self.env = dict(export.split("=", 1) for export in exports)
        self.conf = Path(self.env["CEPH_CONF"])
        self.backend = "--backend=a=rbd rbd_pool=volumes rbd_user=cinder backend_host=ceph"

    def do(self, line: str) -> str:
        done = run([*self.runner, *line.split()], 120)
        assert done.code == 0, done.output
        return done.output

    def ask(self, line: str) -> Any:
        return json.loads(self.do(f"{line} --format json"))

    def start_gateway(self, context: Context) -> str:
        """Returns the URL of S3 and Swift. Their user and its secret are both `backup`."""
        port, small = free_port(), "--osd-pool-default-pg-num 1 --rgw-num-control-oids 1"
        admin, user = f"radosgw-admin {small}", "--uid backup --secret backup"
        self.do(f"{admin} user create {user} --display-name backup --access-key backup")
        self.do(
            f"{admin} subuser create {user} --subuser backup:swift --access full --key-type swift"
        )
        flags = f"-d -n client.admin {small} --rgw-dns-name 127.0.0.1 --rgw-resolve-cname=false"
        flags += f" --rgw-enable-apis s3,swift,swift_auth --rgw-data {context.new_folder('rgw')}"
        frontend = f"--rgw-frontends=beast endpoint=127.0.0.1:{port}"
        command = [*self.runner, "radosgw", *flags.split(), frontend]
        gateway = Process(command, context.folder / "radosgw.log")
        context.cleanup.callback(gateway.kill)
        gateway.wait_until("Ceph's gateway", lambda: accepts(port), 120)
        return f"http://127.0.0.1:{port}"

    def objects(self) -> set[str]:
        """Ceph makes its lists of images, children and trash when it first needs them."""
        lists = {"rbd_directory", "rbd_children", "rbd_trash", "rbd_info"}
        return set(self.do("rados -p volumes ls").split()) - lists

    @contextmanager
    def frozen(self) -> Iterator[None]:
        pid = int(run([_TOOL, "pid", self._port, "osd"], 60).output)
        os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)


class Cloud:
    """An API, a scheduler, and two nodes that serve one pool."""

    def __init__(self, context: Context, ceph: Ceph) -> None:
        self.ceph, self._context = ceph, context
        self.api = BlockStorage(free_port())
        self._env = ceph.env | {
            "ARNEB_VOLUME_URL": context.arneb().transport_url,
            "ARNEB_VOLUME_DATABASE": f"sqlite:{context.folder}/volume.db",
            "ARNEB_VOLUME_API": f"127.0.0.1:{self.api.port}",
        }
        self.front = self._start("api")
        self.front.wait_until("the API", lambda: accepts(self.api.port))
        self._start("scheduler")
        self.nodes = [self.start_node(), self.start_node()]
        self.api.lift_quota()

    def start_node(self, backend: str | None = None) -> Process:
        return self._start("node", backend or self.ceph.backend)

    def failure_to_start(self, options: str) -> str:
        command: list[str | Path] = [service.binary(self._context), "volume", "node"]
        backend = f"{self.ceph.backend} {options}"
        done = run([*command, backend], 120, self._env, self._context.folder)
        assert done.code == 1, done.output
        return done.output

    def begin(self, **fields: object) -> str:
        reply = self.api.request("POST", "/volumes", (202,), {"volume": {"size": 1, **fields}})
        return str(reply["volume"]["id"])

    def attach(self, volume: str) -> Any:
        body = {"attachment": {"volume_uuid": volume, "connector": {"host": "compute-1"}}}
        return self.api.request("POST", "/attachments", (200,), body)["attachment"]

    def delete_all(self) -> None:
        for volume in self.api.volumes():
            self.api.request("DELETE", f"/volumes/{volume['id']}?cascade=true&force=true", (202,))
        self.wait_until_empty()

    def wait_until_empty(self) -> None:
        self.front.wait_until("the deletes", lambda: not self.api.volumes())
        # Ceph trims the objects of removed snapshots in the background.
        self.front.wait_until("an empty pool", lambda: not self.ceph.objects(), 30)

    def _start(self, part: str, *flags: str) -> Process:
        folder = self._context.new_folder(part)
        command: list[str | Path] = [service.binary(self._context), "volume", part, *flags]
        started = Process(command, folder / "log", self._env, folder)
        self._context.cleanup.callback(started.kill)
        started.wait_until(part, lambda: "INFO ready" in started.output())
        return started


def images_have_cinders_names_and_share_their_blocks(cloud: Cloud) -> None:
    api, ceph = cloud.api, cloud.ceph
    snapshot = api.take_snapshot(source := api.create())
    restored, clone = api.create(snapshot_id=snapshot), api.create(source_volid=source)
    for child, name in (restored, f"snapshot-{snapshot}"), (clone, f"volume-{clone}.clone_snap"):
        parent = ceph.ask(f"rbd info volumes/volume-{child}")["parent"]
        assert (parent["image"], parent["snapshot"]) == (f"volume-{source}", name)
    assert {it["protected"] for it in ceph.ask(f"rbd snap ls volumes/volume-{source}")} == {"true"}

    api.request("DELETE", f"/volumes/{source}?cascade=true", (202,))
    api.wait("volume", source, "deleting", "gone")
    assert f"volume-{source}.deleted" in ceph.ask("rbd ls volumes")
    assert "parent" not in ceph.ask(f"rbd info volumes/volume-{restored}")
    cloud.delete_all()


def multiattach_volume_has_no_exclusive_lock(cloud: Cloud) -> None:
    shared = {"name": "shared", "extra_specs": {"multiattach": "<is> True"}}
    cloud.api.request("POST", "/types", (200,), {"volume_type": shared})
    for fields, has_lock in ({}, True), ({"volume_type": "shared"}, False):
        info = cloud.attach(cloud.api.create(**fields))["connection_info"]
        features = cloud.ceph.ask(f"rbd info {info['name']}")["features"]
        assert ("exclusive-lock" in features) == has_lock
    cloud.delete_all()


def key_is_in_no_reply_and_no_log(cloud: Cloud) -> None:
    keyring = cloud.ceph.conf.with_name("ceph.client.cinder.keyring").read_text()
    key = re.findall(r"key = (\S+)", keyring)[0][:30]
    info = cloud.attach(cloud.api.create())["connection_info"]
    assert (info["auth_username"], info["secret_uuid"]) == (
        "cinder",
        cloud.ceph.do("ceph fsid")[:36],
    )
    (broken := cloud.ceph.conf.with_name("broken")).write_text(f"[client.cinder]\nkey = {key}!\n")
    complaint = cloud.failure_to_start(f"rbd_keyring_conf={broken}")
    assert "check ceph.conf and the keyring" in complaint, complaint
    assert key not in json.dumps(info) + complaint + "".join(it.output() for it in cloud.nodes)
    cloud.delete_all()


def pool_holds_a_second_backend_beside_one_that_has_volumes(cloud: Cloud) -> None:
    cloud.api.create()
    for _ in range(2):
        node = cloud.start_node(cloud.ceph.backend.replace("=a=", "=b="))
        assert len(cloud.api.pools()) == 2
        node.terminate()
    cloud.delete_all()


def one_node_finishes_the_work_of_another_that_is_killed(cloud: Cloud) -> None:
    api, chance = cloud.api, random.Random(1)
    for _ in range(2):
        sources = [api.create() for _ in range(6)]
        clones = [cloud.begin(source_volid=source) for source in sources]
        api.wait("volume", chance.choice(clones[:2]), "creating", "available")
        cloud.nodes.pop(0).kill()
        for clone in clones:
            api.wait("volume", clone, "creating", "available")
            assert "parent" in cloud.ceph.ask(f"rbd info volumes/volume-{clone}")
        cloud.nodes.append(cloud.start_node())
    for volume in chance.sample(volumes := api.volumes(), len(volumes)):
        api.request("DELETE", f"/volumes/{volume['id']}", (202,))
    cloud.front.wait_until("some deletes", lambda: len(api.volumes()) < len(volumes) - 2)
    cloud.nodes.pop(0).kill()
    cloud.wait_until_empty()
    cloud.nodes.append(cloud.start_node())


def node_that_was_frozen_leaves_nothing_behind(cloud: Cloud) -> None:
    api, (sleeper, _) = cloud.api, cloud.nodes
    clones = [cloud.begin(source_volid=source) for source in [api.create() for _ in range(6)]]
    cloud.front.wait_until("a clone", lambda: any("cloning" in it for it in cloud.ceph.objects()))
    os.kill(sleeper.pid, signal.SIGSTOP)
    try:
        for clone in clones:
            api.wait("volume", clone, "creating", "available")
        cloud.delete_all()
    finally:
        os.kill(sleeper.pid, signal.SIGCONT)
    # It must now do all the work, although Ceph may have blocklisted it.
    cloud.nodes.pop().kill()
    api.take_snapshot(api.create())
    cloud.delete_all()
    cloud.nodes.append(cloud.start_node())


def work_waits_for_a_frozen_ceph(cloud: Cloud) -> None:
    api = cloud.api
    doomed, logs = api.create(), [len(node.output()) for node in cloud.nodes]

    def retries() -> int:
        news = (node.output()[seen:] for node, seen in zip(cloud.nodes, logs, strict=True))
        return "".join(news).count("will be tried again")

    with cloud.ceph.frozen():
        created = cloud.begin()
        api.request("DELETE", f"/volumes/{doomed}", (202,))
        cloud.front.wait_until("both calls to time out", lambda: retries() >= 2)
    api.wait("volume", created, "creating", "available")
    api.wait("volume", doomed, "deleting", "gone")
    cloud.delete_all()


def _run(context: Context) -> Iterator[Result]:
    ceph = Ceph(context)
    yield from contract(context, "clones v1", ceph.runner, "rbd:volumes")
    tests = (*brick.TESTS, brick.image_in_the_same_ceph_is_cloned_and_another_volume_is_not)
    yield from os_brick(context, "ceph", ceph.runner, ceph.backend, tests)
    ceph.do("ceph osd set-require-min-compat-client mimic")
    for only in "copies_", "cached_", "deletes_of_a_long", "volume_that_is_deleted":
        yield from contract(context, "clones v2", ceph.runner, "rbd:volumes", only)


def _run_nodes(context: Context) -> Iterator[Result]:
    # The OSD's read lease is a share of this grace, and is to outlast the time that it is frozen.
    cloud = Cloud(context, Ceph(context, f"{_QUICK}\nosd_heartbeat_grace = 600"))
    for test in (
        images_have_cinders_names_and_share_their_blocks,
        multiattach_volume_has_no_exclusive_lock,
        key_is_in_no_reply_and_no_log,
        pool_holds_a_second_backend_beside_one_that_has_volumes,
        one_node_finishes_the_work_of_another_that_is_killed,
        node_that_was_frozen_leaves_nothing_behind,
        work_waits_for_a_frozen_ceph,
    ):
        if context.selects(test.__name__):
            result = check(test.__name__, partial(test, cloud))
            logs = "".join(f"A node's log ends:\n{it.output()[-3000:]}\n" for it in cloud.nodes)
            yield replace(result, failure=result.failure and logs + result.failure)


SUITES = [
    Suite("volume-ceph", "the drivers' contract and os-brick on Ceph", _run, needs_arneb=True),
    Suite("volume-ceph-nodes", "two nodes on one Ceph pool", _run_nodes, needs_arneb=True),
]
