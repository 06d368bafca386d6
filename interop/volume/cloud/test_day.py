"""What users do in a cloud. Bytes go through the connection that a hypervisor would be given."""

import contextlib
import os
import subprocess
import time
from functools import partial

import openstack
import pytest

from interop.volume.libiscsi import BLOCK_BYTES, Session

MIB, GIB = 1 << 20, 1 << 30
admin, demo = (
    openstack.connect(
        auth_url=os.environ["KEYSTONE_URL"],
        **dict.fromkeys(("username", "password", "project_name"), name),
        **dict.fromkeys(("user_domain_id", "project_domain_id"), "default"),
    )
    for name in ("admin", "demo")
)
compute, storage = demo.compute, demo.block_storage


@pytest.fixture(scope="module", autouse=True)
def _flavor_and_quota():
    admin.compute.create_flavor(name="small", vcpus=1, ram=64, disk=1)
    admin.set_volume_quotas("demo", volumes=-1)


def until(probe):
    while not (found := probe()):
        time.sleep(0.2)
    return found


def settled(get, item, status):
    def probe():
        now = get(item.id)
        assert now.status == status or not now.status.lower().startswith("error"), now
        return now if now.status == status and not getattr(now, "task_state", None) else None

    return until(probe)


def contents():
    """Partly compressible, and with no format's header at the start."""
    return bytes(512) + os.urandom(MIB // 2 - 512) + b"0123456789abcdef" * (MIB // 32)


def qemu_img(*arguments):
    subprocess.run(["qemu-img", *arguments], check=True)


def new_image(data, disk_format="raw"):
    fields = {"disk_format": disk_format, "container_format": "bare", "hw_disk_bus": "scsi"}
    image = demo.image.create_image("day", data=data, allow_duplicates=True, **fields)
    return settled(demo.image.get_image, image, "active")


def new_volume(**fields):
    return settled(storage.get_volume, storage.create_volume(size=1, **fields), "available")


def server_on_volume(data):
    root = {"source_type": "image", "uuid": new_image(data).id, "boot_index": 0}
    return boot(root | {"destination_type": "volume", "volume_size": 1})


def boot(root):
    flavor = compute.find_flavor("small").id
    fields = {"name": "day", "flavor_id": flavor, "networks": "none"}
    server = compute.create_server(block_device_mapping=[root], **fields)
    server = settled(compute.get_server, server, "ACTIVE")
    return server, storage.get_volume(server.attached_volumes[0]["id"])


def attachments(volume):
    return list(storage.attachments(volume_id=volume.id))


def held_bytes(volume, offset=0):
    (attachment,) = attachments(volume)
    with Session(storage.get_attachment(attachment.id).connection_info) as disk:
        return disk.read(offset // BLOCK_BYTES, MIB)


@contextlib.contextmanager
def attached(volume):
    body = {"attachment": {"volume_uuid": volume.id, "connector": {"host": "day"}}}
    made = storage.post("/attachments", json=body, microversion="3.54").json()
    yield
    storage.delete_attachment(made["attachment"]["id"])


@pytest.mark.parametrize(
    "options",
    [
        ["-o", "compat=0.10"],
        ["-o", "cluster_size=512"],
        ["-o", "cluster_size=2M,preallocation=metadata"],
        ["-c"],
        ["-c", "-o", "compression_type=zstd"],
    ],
    ids=" ".join,
)
def test_volume_holds_the_disk_of_a_qcow2_image_that_qemu_made(options, tmp_path):
    (tmp_path / "raw").write_bytes(data := contents())
    qemu_img("convert", "-f", "raw", "-O", "qcow2", *options, tmp_path / "raw", tmp_path / "image")
    volume = new_volume(image_id=new_image((tmp_path / "image").read_bytes(), "qcow2").id)
    assert volume.is_bootable
    assert volume.volume_image_metadata["hw_disk_bus"] == "scsi"
    with attached(volume):
        assert held_bytes(volume) == data


def test_qemu_reads_a_volume_that_was_uploaded_as_qcow2(tmp_path):
    (tmp_path / "raw").write_bytes(data := contents())
    volume = new_volume(image_id=new_image(data).id)
    answer = storage.upload_volume_to_image(volume, "day", disk_format="qcow2")
    image = settled(demo.image.get_image, demo.image.get_image(answer["image_id"]), "active")
    (tmp_path / "image").write_bytes(demo.image.download_image(image).content)
    qemu_img("check", "-f", "qcow2", tmp_path / "image")
    qemu_img("compare", "-f", "qcow2", "-F", "raw", tmp_path / "image", tmp_path / "raw")


def test_server_on_a_volume_is_imaged_and_rebuilt():
    server, volume = server_on_volume(old := contents())
    assert held_bytes(volume) == old
    image = compute.create_server_image(server, "day")
    (snapshot,) = storage.snapshots(volume_id=volume.id)
    settled(storage.get_snapshot, snapshot, "available")

    body = {"rebuild": {"imageRef": new_image(new := contents()).id}}
    assert compute.post(f"/servers/{server.id}/action", json=body, microversion="2.93").ok
    settled(compute.get_server, server, "ACTIVE")
    assert held_bytes(volume) == new
    with attached(copy := new_volume(image_id=image.id)):
        assert held_bytes(copy) == old


def test_nova_hears_that_an_attached_volume_has_grown():
    server, volume = server_on_volume(contents())
    body = {"os-extend": {"new_size": 2}}
    assert storage.post(f"/volumes/{volume.id}/action", json=body, microversion="3.42").ok
    until(lambda: "extend_volume" in [it.action for it in compute.server_actions(server)])
    assert held_bytes(volume, 2 * GIB - MIB) == bytes(MIB)


def test_user_deletes_a_stale_attachment_and_not_novas():
    server, volume = server_on_volume(data := contents())
    (novas,) = attachments(volume)
    fields = {"volume_uuid": volume.id, "instance_uuid": server.id, "connector": {"host": "old"}}
    stale = storage.post("/attachments", json={"attachment": fields}, microversion="3.54").json()
    for attachment, status in ((novas.id, 409), (stale["attachment"]["id"], 200)):
        reply = storage.delete(f"/attachments/{attachment}", microversion="3.27")
        assert reply.status_code == status
    assert held_bytes(volume) == data


def test_volume_follows_its_server_to_another_host_and_is_freed_with_it():
    server, volume = server_on_volume(data := contents())
    source = admin.compute.get_server(server.id).compute_host
    admin.compute.live_migrate_server(server.id, block_migration="auto")
    until(lambda: admin.compute.get_server(server.id).compute_host != source)
    until(lambda: len(attachments(volume)) == 1)
    assert held_bytes(volume) == data
    compute.delete_server(settled(compute.get_server, server, "ACTIVE"))
    settled(storage.get_volume, volume, "available")


def test_attached_volume_moves_to_another_backend_through_novas_swap():
    server, _ = server_on_volume(contents())
    volume = new_volume()
    compute.create_volume_attachment(server, volume=volume.id)
    settled(storage.get_volume, volume, "in-use")
    admin.block_storage.create_type(name="b", extra_specs={"volume_backend_name": "b"})
    retype = {"os-retype": {"new_type": "b", "migration_policy": "on-demand"}}
    assert storage.post(f"/volumes/{volume.id}/action", json=retype).status_code == 202

    moved = settled(admin.block_storage.get_volume, volume, "in-use")
    assert (moved.migration_status, moved.host, moved.volume_type) == ("success", "arneb@b#b", "b")
    (attachment,) = attachments(volume)
    held = partial(compute.get_volume_attachment, server, volume.id)
    until(lambda: held().attachment_id == attachment.id)
    # This hypervisor copies nothing, so the bytes are those of the new disk.
    assert held_bytes(volume) == bytes(MIB)
    compute.delete_volume_attachment(server, volume.id)
    settled(storage.get_volume, volume, "available")
