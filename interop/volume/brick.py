"""A volume's life as a compute host sees it, through unmodified os-brick.

It runs where the storage is, with the Python of `python()`:

    python -m interop.volume.brick ARNEB FLAG...
"""

import os
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from interop.cinder.api import BlockStorage
from interop.harness import install
from interop.volume.service import Up

_GIB = 1 << 30
_DATA = random.Random(1).randbytes(64 << 10)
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


@contextmanager
def _attached(api: BlockStorage, volume: str, folder: Path, mode: str = "rw") -> Iterator[Disk]:
    from os_brick.initiator import connector as connectors

    properties = connectors.get_connector_properties("", "127.0.0.1", False, False)
    body = {"attachment": {"volume_uuid": volume, "mode": mode, "connector": properties}}
    info = api.request("POST", "/attachments", (200,), body)["attachment"]["connection_info"]
    path = f"/attachments/{info['attachment_id']}"
    api.request("POST", f"{path}/action", (204,), {"os-complete": None})
    connector = connectors.InitiatorConnector.factory(
        info["driver_volume_type"], "", nfs_mount_point_base=str(folder / "client")
    )
    if info["driver_volume_type"] == "rbd":
        # A compute host has the key in /etc/ceph, which a test must leave alone.
        name = f"ceph.client.{info['auth_username']}.keyring"
        info["keyring"] = Path(os.environ["CEPH_CONF"]).with_name(name).read_text()
    disk = Disk(connector, info)
    yield disk
    connector.disconnect_volume(info, disk.device)
    api.request("DELETE", path, (200,))


def _live(api: BlockStorage, folder: Path) -> None:
    abilities = api.pools()[0]["capabilities"]
    source = api.create()
    with _attached(api, source, folder) as disk:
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
    with _attached(api, clone, folder, "ro") as disk:
        assert disk.holds(_DATA)
        if disk.info["driver_volume_type"] == "iscsi":
            name = Path(disk.device["path"]).resolve().name
            assert Path(f"/sys/block/{name}/ro").read_text() == "1\n", "it can be written"
    api.delete(clone)


def _main(binary: str, *flags: str) -> None:
    from os_brick import privileged, setup
    from oslo_concurrency import lockutils

    # It runs as root, so it needs no helper process.
    privileged.default.set_client_mode(False)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        lockutils.set_defaults(name)
        setup(lockutils.CONF)
        arneb = Up(folder, Path(binary), *flags)
        try:
            arneb.start()
            # An emulated guest copies slowly.
            _live(replace(arneb.volumes, patience_seconds=900), folder)
            arneb.stop()
        finally:
            arneb.kill()
            print(arneb.process.output())


if __name__ == "__main__":
    _main(*sys.argv[1:])
