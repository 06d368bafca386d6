"""A volume's life as a compute host sees it, through unmodified os-brick.

It runs where the storage is, with the Python of `python()`:

    python -m interop.volume.brick ARNEB TEST,TEST... FLAG...

It prints `passed: TEST` for each test that does.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from interop.cinder.api import BlockStorage
from interop.harness import install
from interop.volume import sessions
from interop.volume.glance import Glance
from interop.volume.service import Up

_GIB = 1 << 30
# As text, so that it can be compressed.
_DATA = random.Random(1).randbytes(32 << 10).hex().encode()
_PLACES = (0, _GIB - len(_DATA))


def python() -> Path:
    return install.venv("os-brick", "os-brick==7.3.0", "eventlet==0.41.4") / "python"


class Disk:
    """An attachment, which os-brick has connected."""

    def __init__(self, connector: Any, info: Any) -> None:
        self._connector = connector
        self.info = info
        self.device = connector.connect_volume(info)

    def fill(self, data: bytes) -> None:
        with self._open("r+b") as disk:
            for place in _PLACES:
                disk.seek(place)
                disk.write(data)
            disk.flush()

    def holds(self, data: bytes) -> bool:
        with self._open("rb") as disk:
            return all((disk.seek(at), disk.read(len(data)))[1] == data for at in _PLACES)

    def size_after_rescan(self) -> int:
        if self.info["driver_volume_type"] == "iscsi":
            self._connector.extend_volume(self.info)
        with self._open("rb") as disk:
            disk.seek(0, os.SEEK_END)
            return int(disk.tell())

    @contextmanager
    def _open(self, mode: str) -> Iterator[Any]:
        """For Ceph, os-brick gives an open image in place of a path."""
        if isinstance(path := self.device["path"], str):
            with open(path, mode) as disk:
                yield disk
                os.fsync(disk.fileno())
        else:
            yield path


class Host(sessions.Client):
    def __init__(self, api: BlockStorage, folder: Path, glance: Glance) -> None:
        super().__init__(api)
        self.folder, self.glance = folder, glance

    def raw_image(self) -> Path:
        """Returns a sparse file with the bytes of a disk that has been filled."""
        with (path := self.folder / "raw").open("wb") as file:
            for place in _PLACES:
                file.seek(place)
                file.write(_DATA)
        return path


@contextmanager
def _attached(host: Host, volume: str, mode: str = "rw") -> Iterator[Disk]:
    from os_brick.initiator import connector as connectors

    api = host.api
    properties = connectors.get_connector_properties("", "127.0.0.1", False, False)
    body = {"attachment": {"volume_uuid": volume, "mode": mode, "connector": properties}}
    info = api.request("POST", "/attachments", (200,), body)["attachment"]["connection_info"]
    path = f"/attachments/{info['attachment_id']}"
    api.request("POST", f"{path}/action", (204,), {"os-complete": None})
    connector = connectors.InitiatorConnector.factory(
        info["driver_volume_type"], "", nfs_mount_point_base=str(host.folder / "client")
    )
    if info["driver_volume_type"] == "rbd":
        # A compute host has the key in /etc/ceph, which a test must leave alone.
        name = f"ceph.client.{info['auth_username']}.keyring"
        info["keyring"] = Path(os.environ["CEPH_CONF"]).with_name(name).read_text()
    disk = Disk(connector, info)
    yield disk
    connector.disconnect_volume(info, disk.device)
    api.request("DELETE", path, (200,))


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def os_brick_writes_sees_an_extension_and_reads_a_clone(host: Host) -> None:
    api = host.api
    abilities = api.pools()[0]["capabilities"]
    source = api.create()
    with _attached(host, source) as disk:
        assert disk.holds(bytes(len(_DATA)))
        disk.fill(_DATA)
        extend = {"os-extend": {"new_size": 2}}
        if abilities["online_extend_support"]:
            api.request("POST", f"/volumes/{source}/action", (202,), extend)
            api.wait("volume", source, "extending", "in-use")
            assert disk.size_after_rescan() == 2 * _GIB
        else:
            api.request("POST", f"/volumes/{source}/action", (400,), extend)
        assert disk.holds(_DATA)

    clone = api.create(source_volid=source, size=2)
    api.delete(source)
    with _attached(host, clone, "ro") as disk:
        assert disk.holds(_DATA)
        if disk.info["driver_volume_type"] == "iscsi":
            name = Path(disk.device["path"]).resolve().name
            assert Path(f"/sys/block/{name}/ro").read_text() == "1\n", "it can be written"
    api.delete(clone)


def images_that_qemu_compressed_become_volumes_and_it_reads_an_upload(host: Host) -> None:
    api, glance, raw, packed = host.api, host.glance, host.raw_image(), host.folder / "packed"
    for method, copy_count in ("zlib", 1), ("zstd", 2):
        options = ("-c", "-f", "raw", "-O", "qcow2", "-o", f"compression_type={method}")
        _output("qemu-img", "convert", *options, raw, packed)
        assert json.loads(_output("qemu-img", "check", "--output=json", packed))[
            "compressed-clusters"
        ]
        image = glance.add(packed.read_bytes(), disk_format="qcow2")
        for _ in range(copy_count):
            with _attached(host, volume := api.create(imageRef=image)) as disk:
                assert disk.holds(_DATA)
        assert glance.downloads.count(image) == 1, "the cache was not used"

    with _attached(host, volume) as disk:
        disk.fill(_DATA[::-1])
    path = f"/volumes/{volume}/action"
    api.request("POST", path, (202,), {"os-reimage": {"image_id": image}})
    api.wait("volume", volume, "downloading", "available")
    upload = {"os-volume_upload_image": {"image_name": "again", "disk_format": "qcow2"}}
    image = api.request("POST", path, (202,), upload)["os-volume_upload_image"]["image_id"]
    api.wait("volume", volume, "uploading", "available")
    packed.write_bytes(glance.files[image])
    _output("qemu-img", "check", "-f", "qcow2", packed)
    _output("qemu-img", "compare", "-f", "qcow2", "-F", "raw", packed, raw)


def image_in_the_same_ceph_is_cloned_and_another_volume_is_not(host: Host) -> None:
    api, glance = host.api, host.glance
    _output("rbd", "import", "--no-progress", host.raw_image(), "images/debian")
    for verb in "create", "protect":
        _output("rbd", "snap", verb, "images/debian@snap")
    cluster = f"rbd://{_output('ceph', 'fsid').strip()}"
    url = f"{cluster}/images/debian/snap"
    image = glance.add(b"", disk_format="raw", size=_GIB, direct_url=url)
    volume = api.create(imageRef=image, size=2)
    with _attached(host, volume) as disk:
        assert disk.holds(_DATA)
        assert disk.size_after_rescan() == 2 * _GIB
    assert f"volume-{volume}" in _output("rbd", "children", "images/debian@snap")
    assert image not in glance.downloads

    url = f"{cluster}/volumes/volume-{volume}/snapshot-{api.take_snapshot(volume)}"
    image = glance.add(bytes(512), disk_format="raw", direct_url=url)
    with _attached(host, api.create(imageRef=image, size=2)) as disk:
        assert disk.holds(bytes(len(_DATA)))


Test = Callable[[Host], None]
TESTS: tuple[Test, ...] = (
    os_brick_writes_sees_an_extension_and_reads_a_clone,
    images_that_qemu_compressed_become_volumes_and_it_reads_an_upload,
)


def _main(binary: str, tests: str, *flags: str) -> None:
    from os_brick import privileged, setup
    from oslo_concurrency import lockutils

    # It runs as root, so it needs no helper process.
    privileged.default.set_client_mode(False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        lockutils.set_defaults(name)
        setup(lockutils.CONF)
        glance = Glance()
        arneb = Up(folder, Path(binary), f"--glance={glance.url}", *flags)
        try:
            arneb.start()
            # An emulated guest copies slowly.
            host = Host(replace(arneb.volumes, patience_seconds=900), folder, glance)
            for test in tests.split(","):
                try:
                    (globals() | vars(sessions))[test](host)
                    print(f"passed: {test}", flush=True)
                except Exception:
                    traceback.print_exc()
            arneb.stop()
        finally:
            arneb.kill()
            print(arneb.process.output())


if __name__ == "__main__":
    _main(*sys.argv[1:])
