"""Real bytes through a real target and a real initiator."""

import json
import os
import signal
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from interop.harness import install
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service, sessions
from interop.volume.libiscsi import BLOCK_BYTES, Session
from interop.volume.sessions import DATA, GIB_BLOCKS, ZEROS, Client, fails
from interop.volume.tgt import Tgt

_BACKEND = "--backend=a=100"
_CINDER_SQL = install.REPOSITORY / "tests/process/volumes/cinder.sql"
_PLACES = (0, 12345, GIB_BLOCKS - len(DATA) // BLOCK_BYTES)


class Storage(Client):
    """`arneb up` with a tgtd of its own."""

    def __init__(self, context: Context, folder: Path | None = None) -> None:
        self.tgt = tgt = Tgt(context)
        self.arneb = service.up(context, _BACKEND, tgt.flag, env=tgt.env, folder=folder)
        super().__init__(self.arneb.volumes)


def _fill(info: Any, data: bytes) -> None:
    with Session(info) as disk:
        for block in _PLACES:
            disk.write(block, data)


def _holds(info: Any, data: bytes) -> bool:
    with Session(info) as disk:
        return all(disk.read(block, len(data)) == data for block in _PLACES)


def bytes_come_back_from_a_volume_made_from_a_snapshot(storage: Storage) -> None:
    api = storage.api
    assert api.pools()[0]["capabilities"]["storage_protocol"] == "iSCSI"
    info = storage.attach(source := api.create())
    assert info["driver_volume_type"] == "iscsi"
    assert _holds(info, ZEROS)
    _fill(info, DATA)
    storage.detach(info)
    snapshot = api.take_snapshot(source)
    _fill(storage.attach(source), DATA[::-1])

    info = storage.attach(api.create(snapshot_id=snapshot, size=2))
    assert _holds(info, DATA)
    with Session(info) as disk:
        assert disk.read(2 * GIB_BLOCKS - 1, BLOCK_BYTES) == bytes(BLOCK_BYTES)


def login_needs_the_attachments_own_secret(storage: Storage) -> None:
    info, other = (storage.attach(storage.api.create()) for _ in range(2))
    others_login = {key: other[key] for key in ("auth_username", "auth_password")}
    for wrong in ({"auth_method": None}, {"auth_password": "x" * 32}, others_login):
        assert fails(partial(Session, info | wrong)), f"it got in with {list(wrong)}"
    assert _holds(info, ZEROS)


def secret_is_in_no_log_and_no_command_line(storage: Storage) -> None:
    info = storage.attach(storage.api.create())
    calls = storage.tgt.calls.read_text()
    assert info["auth_username"] in calls
    assert info["auth_password"] not in calls + storage.arneb.process.output()


def detach_cuts_off_that_client_alone(storage: Storage) -> None:
    volume = storage.api.create(volume_type="shared")
    leaving, staying = storage.attach(volume), storage.attach(volume, "ro")
    with Session(leaving) as writer, Session(staying) as reader:
        writer.write(0, DATA)
        storage.detach(leaving)
        assert fails(lambda: writer.write(0, ZEROS))
        assert fails(lambda: Session(leaving))
        assert fails(lambda: reader.write(0, ZEROS)), "a read-only attachment can write"
        assert reader.read(0, len(DATA)) == DATA


def discard_gives_room_back(storage: Storage) -> None:
    info = storage.attach(volume := storage.api.create())
    file = storage.arneb.data_dir / f"volumes/a/volume-{volume}"
    assert info["discard"]
    with Session(info) as disk:
        disk.write(0, DATA)
        taken = file.stat().st_blocks
        disk.discard(0, len(DATA))
        assert file.stat().st_blocks < taken
        assert disk.read(0, len(DATA)) == ZEROS


def older_actions_connect_and_disconnect(storage: Storage) -> None:
    path = f"/volumes/{storage.api.create()}/action"
    connector = {"connector": {"initiator": "iqn.2030-01.test:initiator"}}
    reply = storage.api.request("POST", path, (200,), {"os-initialize_connection": connector})
    assert _holds(info := reply["connection_info"]["data"], ZEROS)
    storage.api.request("POST", path, (202,), {"os-terminate_connection": connector})
    assert fails(lambda: Session(info))


def exports_come_back_after_a_restart(storage: Storage) -> None:
    kept, ended = (storage.attach(storage.api.create()) for _ in range(2))
    storage.detach(ended)
    _fill(kept, DATA)

    with Session(kept) as disk:
        storage.arneb.kill()
        storage.arneb.start()
        assert disk.read(0, len(DATA)) == DATA, "a restart of Arneb interrupts no session"

    storage.arneb.kill()
    storage.tgt.process.kill()
    storage.tgt.start()
    storage.arneb.start()
    assert _holds(kept, DATA)

    storage.tgt.process.kill()
    storage.tgt.start()
    storage.tgt.process.wait_until("the export", lambda: not fails(lambda: _holds(kept, DATA)), 30)
    assert _holds(kept, DATA)
    assert fails(lambda: Session(ended))


def node_without_its_portal_does_not_pretend_to_detach(storage: Storage) -> None:
    info, flags = storage.attach(storage.api.create()), storage.arneb.flags
    path = f"/attachments/{info['attachment_id']}"
    storage.arneb.restart(_BACKEND)
    storage.api.request("DELETE", path, (504,))
    storage.arneb.restart(*flags)
    storage.tgt.process.wait_until(
        "the detach", lambda: not storage.api.request("GET", path, (200, 404))
    )
    assert fails(lambda: Session(info))


def frozen_tgtd_stalls_only_what_needs_it(storage: Storage) -> None:
    api, tgtd = storage.api, storage.tgt.process

    def state() -> str:
        reply = api.request("GET", "/os-services?binary=cinder-volume", (200,))
        return str(reply["services"][0]["state"])

    info, idle = storage.attach(attached := api.create()), api.create()
    os.kill(tgtd.pid, signal.SIGSTOP)
    try:
        api.request("DELETE", f"/attachments/{info['attachment_id']}", (504,))
        api.delete(idle)
        tgtd.wait_until("the service to be down", lambda: state() == "down", 60)
        os.kill(tgtd.pid, signal.SIGCONT)
        api.wait("volume", attached, "detaching", "available")
        assert fails(lambda: Session(info))
        tgtd.wait_until("the service to be up", lambda: state() == "up", 60)

        calls = storage.tgt.calls.read_text()
        os.kill(tgtd.pid, signal.SIGSTOP)
        tgtd.wait_until("a call that hangs", lambda: storage.tgt.calls.read_text() != calls)
        storage.arneb.stop()
    finally:
        os.kill(tgtd.pid, signal.SIGCONT)
    storage.arneb.start()


def attached_volume_is_copied_in_an_instant(storage: Storage) -> None:
    api = storage.api
    info = storage.attach(source := api.create())
    _fill(info, DATA)
    snapshot, clone = api.take_snapshot(source), api.create(source_volid=source)
    _fill(info, DATA[::-1])
    assert _holds(storage.attach(clone), DATA)
    assert _holds(storage.attach(api.create(snapshot_id=snapshot)), DATA)
    storage.detach(info)
    api.request("POST", f"/volumes/{source}/action", (202,), {"revert": {"snapshot_id": snapshot}})
    api.wait("volume", source, "reverting", "available")
    assert _holds(storage.attach(source), DATA)
    files = (storage.arneb.data_dir / "volumes/a").iterdir()
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


def _check(context: Context, storage: Storage, *tests: Callable[[Storage], None]) -> list[Result]:
    chosen = (test for test in tests if context.selects(test.__name__))
    return [check(test.__name__, partial(test, storage)) for test in chosen]


def _run(context: Context) -> Iterator[Result]:
    yield from _check(
        context,
        Storage(context),
        bytes_come_back_from_a_volume_made_from_a_snapshot,
        login_needs_the_attachments_own_secret,
        secret_is_in_no_log_and_no_command_line,
        detach_cuts_off_that_client_alone,
        *sessions.TESTS,
        discard_gives_room_back,
        older_actions_connect_and_disconnect,
        exports_come_back_after_a_restart,
        node_without_its_portal_does_not_pretend_to_detach,
        frozen_tgtd_stalls_only_what_needs_it,
    )


def import_adopts_a_live_target_of_cinders(context: Context) -> None:
    tgt, folder = Tgt(context), context.new_folder("imported")
    volume, disk = (f"00000000-0000-4000-8000-0000000000{end}" for end in ("01", "11"))
    (file := folder / f"data/volumes/a/volume-{disk}").parent.mkdir(parents=True)
    install.step("truncate", "--size=1G", file)
    iqn, portal = f"iqn.2010-10.org.openstack:volume-{disk}", tgt.flag.partition("=")[2]
    for words in (
        f"target --op new --tid 1 --targetname {iqn}",
        f"logicalunit --op new --tid 1 --lun 1 --backing-store {file}",
        "account --op new --user cinder --password its-own-secret",
        "account --op bind --tid 1 --user cinder",
        "target --op bind --tid 1 --initiator-address ALL",
    ):
        install.step("tgtadm", "--lld", "iscsi", "--mode", *words.split(), env=tgt.env)
    info = {"driver_volume_type": "iscsi", "target_portal": portal, "target_iqn": iqn}
    info |= {"auth_method": "CHAP", "auth_username": "cinder", "auth_password": "its-own-secret"}
    told = info | {"target_lun": 1}
    with closing(sqlite3.connect(folder / "cinder.db")) as database, database:
        database.executescript(_CINDER_SQL.read_text())
        database.execute("UPDATE volume_attachment SET connection_info = ?", [json.dumps(told)])
    (conf := folder / "cinder.conf").write_text(
        f"[database]\nconnection=sqlite:///{folder}/cinder.db"
    )

    with Session(told) as held:
        held.write(0, DATA)
        flags = (f"--cinder-conf={conf}", f"--data-dir={folder}/data", "--unchecked=old@a")
        install.step(service.binary(context), "volume", "import", *flags)
        arneb = service.up(context, _BACKEND, "--host=old", tgt.flag, env=tgt.env, folder=folder)
        api = replace(arneb.volumes, project="demo")
        api.request("POST", f"/volumes/{volume}/action", (202,), {"os-extend": {"new_size": 2}})
        api.wait("volume", volume, "extending", "in-use")
        assert held.read(0, len(DATA)) == DATA
        tgt.process.kill()
    tgt.start()
    arneb.process.wait_until("the target", lambda: not fails(lambda: Session(told)))
    with Session(told) as held:
        assert held.read(2 * GIB_BLOCKS - 1, BLOCK_BYTES) == bytes(BLOCK_BYTES)
        api.request("DELETE", "/attachments/held", (200,))
        assert fails(lambda: held.write(0, ZEROS))


def _run_adopting(context: Context) -> Iterator[Result]:
    test = import_adopts_a_live_target_of_cinders
    yield check(test.__name__, partial(test, context))


def mount_xfs(context: Context) -> Path:
    image, folder = context.folder / "xfs.img", context.new_folder("xfs")
    install.step("truncate", "--size=2G", image)
    install.step("mkfs.xfs", "-m", "reflink=1", image)
    install.step("mount", "-o", "loop", image, folder)
    context.cleanup.callback(install.step, "umount", folder)
    return folder


def _run_on_xfs(context: Context) -> Iterator[Result]:
    folder = mount_xfs(context)
    yield from _check(context, Storage(context, folder), attached_volume_is_copied_in_an_instant)


SUITES = [
    Suite("volume-iscsi", "volumes attached through tgt and libiscsi", _run, needs_arneb=True),
    Suite("volume-adopt", "an import keeps a live target of tgt", _run_adopting, needs_arneb=True),
    Suite("volume-xfs", "copies of attached volumes by reflink, on XFS", _run_on_xfs, slow=True),
]
