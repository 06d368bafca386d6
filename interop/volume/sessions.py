"""What holds for the sessions of any iSCSI target: tgt or LIO, on files or on LVM."""

import random
from collections.abc import Callable
from typing import Any

from interop.cinder.api import BlockStorage
from interop.volume.libiscsi import BLOCK_BYTES, IscsiError, Session

DATA = random.Random(1).randbytes(64 << 10)
ZEROS = bytes(len(DATA))
GIB_BLOCKS = (1 << 30) // BLOCK_BYTES


class Client:
    """Attaches volumes. The type `shared` is for multiattach."""

    def __init__(self, api: BlockStorage) -> None:
        self.api = api
        self.api.lift_quota()
        shared = {"name": "shared", "extra_specs": {"multiattach": "<is> True"}}
        self.api.request("POST", "/types", (200,), {"volume_type": shared})

    def attach(self, volume: str, mode: str = "rw", initiator: str | None = None) -> Any:
        """Returns the `connection_info`, with the initiator if one is given."""
        named = {"initiator": initiator} if initiator else {}
        fields = {"volume_uuid": volume, "mode": mode, "connector": {"host": "compute-1", **named}}
        attachment = self.api.request("POST", "/attachments", (200,), {"attachment": fields})
        info = attachment["attachment"]["connection_info"]
        path = f"/attachments/{info['attachment_id']}/action"
        self.api.request("POST", path, (204,), {"os-complete": None})
        return info | named

    def detach(self, info: Any) -> None:
        self.api.request("DELETE", f"/attachments/{info['attachment_id']}", (200,))


def fails(action: Callable[[], object]) -> bool:
    try:
        action()
    except IscsiError:
        return True
    return False


def reservation_of_one_writer_fences_the_other(client: Client) -> None:
    volume = client.api.create(volume_type="shared")
    first, second = (client.attach(volume, initiator=f"iqn.2030-01.test:{it}") for it in "aB")
    with Session(first) as holder, Session(second) as other:
        other.write(0, ZEROS)
        holder.reserve()
        holder.write(0, DATA)
        assert fails(lambda: other.write(0, ZEROS))


def writers_share_a_target_and_are_cut_off_host_by_host(client: Client) -> None:
    volume = client.api.create(volume_type="shared")
    first, twin, other = (client.attach(volume, initiator=f"iqn.2030-01.test:{it}") for it in "aab")
    assert (
        first["target_iqn"] == other["target_iqn"] == f"iqn.2010-10.org.openstack:volume-{volume}"
    )
    with Session(first) as leaving, Session(other) as staying:
        client.detach(first)
        leaving.write(0, DATA)
        client.detach(twin)
        assert fails(lambda: leaving.write(0, ZEROS))
        assert fails(lambda: Session(twin))
        assert fails(lambda: Session(other | {"auth_method": None}))
        assert staying.read(0, len(DATA)) == DATA


def session_sees_an_extension(client: Client) -> None:
    volume = client.api.create()
    with Session(client.attach(volume, initiator="iqn.2030-01.test:a")) as disk:
        disk.write(0, DATA)
        assert fails(lambda: disk.write(GIB_BLOCKS, DATA))
        extend = {"os-extend": {"new_size": 2}}
        client.api.request("POST", f"/volumes/{volume}/action", (202,), extend)
        client.api.wait("volume", volume, "extending", "in-use")
        disk.write(GIB_BLOCKS, DATA)
        assert disk.read(0, len(DATA)) == disk.read(GIB_BLOCKS, len(DATA)) == DATA


def discard_is_not_offered(client: Client) -> None:
    assert not client.attach(client.api.create(), initiator="iqn.2030-01.test:a")["discard"]


def discarded_blocks_read_as_zeros(client: Client) -> None:
    info = client.attach(client.api.create(), initiator="iqn.2030-01.test:a")
    assert info["discard"]
    with Session(info) as disk:
        disk.write(0, DATA)
        # A thin pool frees only whole chunks.
        disk.discard(0, 4 << 20)
        assert disk.read(0, len(DATA)) == ZEROS


TESTS = (
    reservation_of_one_writer_fences_the_other,
    writers_share_a_target_and_are_cut_off_host_by_host,
    session_sees_an_extension,
)
