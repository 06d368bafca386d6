"""LVM and NFS, in a guest that has the kernel for them."""

from collections.abc import Iterator
from pathlib import Path

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite
from interop.volume import brick, sessions
from interop.volume.contract import contract, os_brick

_TOOL = install.INTEROP / "lvm-host"
_SHARE = "127.0.0.1:/srv"
# udev takes most of the time of each change. LVM then makes the devices' links itself.
_WITHOUT_UDEV = """
udevadm control --exit
echo 'activation { monitoring = 0 udev_rules = 0 udev_sync = 0 }
devices { obtain_device_list_from_udev = 0 filter = ["a|/dev/vd|", "r|.*|"] }
backup { archive = 0 }' >/etc/lvm/lvm.conf
"""


def _start_guest(context: Context, setup: str) -> list[str | Path]:
    """Returns what runs a program there."""
    # The guest would be slow to compile os-brick at each start.
    process.run([brick.python(), "-m", "compileall", "-qq", brick.python().parents[1]], 600)
    port = str(process.free_port())
    context.cleanup.callback(install.step, _TOOL, "stop", port)
    install.step(_TOOL, "start", port, context.new_folder("disks"))
    install.step(_TOOL, "run", port, "sh", "-ec", setup)
    return [_TOOL, "run", port]


def _run_lvm(context: Context, kind: str, lvm_type: str) -> Iterator[Result]:
    guest = _start_guest(
        context,
        "modprobe iscsi_tcp; iscsid; tgtd --iscsi portal=127.0.0.1:3261 </dev/null >/dev/null 2>&1",
    )
    for helper, port, disk in ("lioadm", 3260, "vda"), ("tgtadm", 3261, "vdb"):
        install.step(*guest, "vgcreate", f"for-{helper}", f"/dev/{disk}")
        target = f"target_helper={helper} target_ip_address=127.0.0.1 target_port={port}"
        backend = f"--backend=a=lvm volume_group=for-{helper} lvm_type={lvm_type} {target}"
        discard = sessions.discard_is_not_offered
        if (kind, helper) == ("thin", "lioadm"):
            discard = sessions.discarded_blocks_read_as_zeros
        tests = (*brick.TESTS, *sessions.TESTS, discard)
        yield from os_brick(context, helper, guest, backend, tests)
    install.step(*guest, "sh", "-ec", _WITHOUT_UDEV)
    yield from contract(context, kind, guest, f"{kind}:for-lioadm")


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
