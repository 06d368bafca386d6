"""`arneb up` on a small disk, which its volumes and its broker share."""

import errno
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from interop.cinder.api import BlockStorage
from interop.harness import install
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service

_MIB = 1 << 20


def _small_disk(context: Context, mib: int) -> Path:
    """It takes memory only for what is written to it."""
    disk = context.new_folder("disk")
    install.step("mount", "-t", "tmpfs", "-o", f"size={mib}m", "none", disk)
    context.cleanup.callback(install.step, "umount", "--lazy", disk)
    return disk


def _fill(path: Path) -> None:
    """Writes the file from its start until the disk is full."""
    with path.open("r+b" if path.exists() else "wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(_MIB))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


def _attach(api: BlockStorage, volume: str) -> Any:
    """Returns the `connection_info`."""
    body = {"attachment": {"volume_uuid": volume, "connector": {"host": "compute-1"}}}
    return api.request("POST", "/attachments", (200,), body)["attachment"]["connection_info"]


def _has_alarm(arneb: service.Up) -> bool:
    return bool(arneb.api("GET", "nodes")[0]["disk_free_alarm"])


def default_backend_leaves_headroom(context: Context) -> None:
    for disk_gib, flags, room_gib in (
        (2, (), 0),
        (3, (), 1),
        (100, (), 89),
        (100, ("--disk-free-limit=50GiB",), 44),
    ):
        arneb = service.up(context, *flags, folder=_small_disk(context, disk_gib << 10))
        room = arneb.volumes.pools()[0]["capabilities"]["total_capacity_gb"]
        assert room == room_gib, f"{room} GiB of {disk_gib} are offered"


def guest_fills_the_disk_and_its_volume_is_deleted(context: Context) -> None:
    disk = _small_disk(context, 256)
    arneb = service.up(context, "--backend=a=10", folder=disk)
    api = arneb.volumes
    info = _attach(api, volume := api.create())
    _fill(Path(info["device_path"]))
    arneb.process.wait_until("the alarm", lambda: _has_alarm(arneb))

    api.request("DELETE", f"/attachments/{info['attachment_id']}", (200,))
    api.delete(volume)
    arneb.process.wait_until("the alarm's end", lambda: not _has_alarm(arneb))


def deletes_work_though_every_freed_byte_is_taken_at_once(context: Context) -> None:
    disk = _small_disk(context, 256)
    arneb = service.up(context, "--backend=a=100", folder=disk)
    api, reserve = arneb.volumes, arneb.data_dir / "volume.db-reserve"
    api.lift_quota()
    volumes = [api.create() for _ in range(30)]
    whole_reserve = reserve.stat().st_size
    for volume in volumes:
        _fill(disk / "filler")
        api.request("DELETE", f"/volumes/{volume}", (202,))
    assert reserve.stat().st_size == 0
    arneb.process.wait_until("the deletes", lambda: not api.volumes(), 60)

    (disk / "filler").unlink()
    api.create()
    assert reserve.stat().st_size == whole_reserve


def volume_is_deleted_after_a_restart_on_the_full_disk(context: Context) -> None:
    disk = _small_disk(context, 256)
    arneb = service.up(context, "--backend=a=10", folder=disk)
    for end in (arneb.stop, arneb.kill):
        volume = arneb.volumes.create()
        (arneb.data_dir / f"volumes/a/volume-{volume}").write_bytes(bytes(100 * _MIB))
        end()
        _fill(disk / "filler")
        arneb.start()
        arneb.volumes.delete(volume)
        assert shutil.disk_usage(disk).free > 0
        (disk / "filler").unlink()


def _run(context: Context) -> Iterator[Result]:
    for test in (
        default_backend_leaves_headroom,
        guest_fills_the_disk_and_its_volume_is_deleted,
        deletes_work_though_every_freed_byte_is_taken_at_once,
        volume_is_deleted_after_a_restart_on_the_full_disk,
    ):
        if context.selects(test.__name__):
            yield check(test.__name__, partial(test, context))


SUITE = Suite("volume-full-disk", "headroom, and deletes on a full disk", _run, needs_arneb=True)
