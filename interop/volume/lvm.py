"""LVM and NFS, in a guest that has the kernel for them."""

from collections.abc import Iterator
from pathlib import Path

from interop.harness import install
from interop.harness.process import free_port
from interop.harness.suite import Context, Result, Suite
from interop.volume.contract import contract, os_brick

_TOOL = install.INTEROP / "lvm-host"
_SHARE = "127.0.0.1:/srv"


def _start_guest(context: Context, setup: str) -> list[str | Path]:
    """Returns what runs a program there."""
    port = str(free_port())
    context.cleanup.callback(install.step, _TOOL, "stop", port)
    install.step(_TOOL, "start", port, context.new_folder("disks"))
    install.step(_TOOL, "run", port, "sh", "-ec", setup)
    return [_TOOL, "run", port]


def _run_lvm(context: Context, kind: str, lvm_type: str) -> Iterator[Result]:
    guest = _start_guest(
        context,
        "vgcreate cinder-volumes /dev/vda; modprobe iscsi_tcp; iscsid;"
        "tgtd --iscsi portal=127.0.0.1:3261 </dev/null >/dev/null 2>&1",
    )
    for helper, port in ("lioadm", 3260), ("tgtadm", 3261):
        target = f"target_helper={helper} target_ip_address=127.0.0.1 target_port={port}"
        backend = f"--backend=a=lvm volume_group=cinder-volumes lvm_type={lvm_type} {target}"
        yield from os_brick(context, helper, guest, backend)
    yield from contract(context, kind, guest, f"{kind}:cinder-volumes")


def _run_nfs(context: Context) -> Iterator[Result]:
    guest = _start_guest(context, "mkfs.ext4 -q /dev/vdb; mount /dev/vdb /srv; serve-nfs /srv")
    backend = "a=nfs nas_host=127.0.0.1 nas_share_path=/srv nfs_mount_point_base=/mnt"
    yield from os_brick(context, "nfs", guest, f"--backend={backend}")
    yield from contract(context, "nfs", guest, f"nfs:{_SHARE}")


SUITES = [
    Suite(
        "volume-lvm-thin",
        "the drivers' contract on a thin pool, and os-brick through LIO and tgt",
        lambda context: _run_lvm(context, "thin", "thin"),
        slow=True,
    ),
    Suite(
        "volume-lvm-thick",
        "the same on thick logical volumes",
        lambda context: _run_lvm(context, "thick", "default"),
        slow=True,
    ),
    Suite("volume-nfs", "the drivers' contract and os-brick on NFS", _run_nfs, slow=True),
]
