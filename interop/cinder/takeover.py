"""Backups go between real Cinder and Arneb in each store, and then Arneb takes Cinder's place."""

import base64
import json
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from interop.cinder.api import BlockStorage
from interop.cinder.deployment import Deployment, on_ceph
from interop.harness.process import run
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service
from interop.volume.ceph import Ceph

_MIB = 1 << 20
# Prints an image's hash, after it has written what each `OFFSET:SEED` stands for. Seed 0 is zeros.
_EDIT = f"""
import hashlib, random, sys, rados, rbd
with rados.Rados(conffile="") as ceph, rbd.Image(ceph.open_ioctx("volumes"), sys.argv[1]) as it:
    for offset, seed in (map(int, word.split(":")) for word in sys.argv[2:]):
        it.write(random.Random(seed).randbytes({_MIB}) if seed else bytes({_MIB}), offset)
    whole = hashlib.sha1()
    for offset in range(0, it.size(), 8 * {_MIB}):
        whole.update(it.read(offset, 8 * {_MIB}))
    print(whole.hexdigest())
"""
_START, _MIDDLE, _END = 0, 500 * _MIB + 12345, 1023 * _MIB


def _edit(ceph: Ceph, volume: str, seeds: dict[int, int] | None = None) -> str:
    words = [f"{offset}:{seed}" for offset, seed in (seeds or {}).items()]
    done = run([*ceph.runner, "python3", "-c", _EDIT, f"volume-{volume}", *words], 120)
    assert done.code == 0, done.output
    return done.output


def _stores(context: Context, ceph: Ceph) -> dict[str, dict[str, str]]:
    url, drivers = ceph.start_gateway(context), "cinder.backup.drivers"
    return {
        "a folder": {
            "backup_driver": f"{drivers}.posix.PosixBackupDriver",
            "backup_posix_path": str(context.new_folder("backups")),
        },
        "S3": {
            "backup_driver": f"{drivers}.s3.S3BackupDriver",
            "backup_s3_endpoint_url": url,
            "backup_s3_store_access_key": "backup",
            "backup_s3_store_secret_key": "backup",
            "backup_compression_algorithm": "zstd",
        },
        "Swift": {
            "backup_driver": f"{drivers}.swift.SwiftBackupDriver",
            "backup_swift_auth": "single_user",
            "backup_swift_auth_url": f"{url}/auth/1.0",
            "backup_swift_url": f"{url}/swift/v1",
            "backup_swift_user": "backup:swift",
            "backup_swift_key": "backup",
            "backup_swift_container": "swift",
        },
        "Ceph": {
            "backup_driver": f"{drivers}.ceph.CephBackupDriver",
            "backup_ceph_conf": str(ceph.conf),
            "backup_ceph_user": "cinder-backup",
        },
    }


def _backups_are_restored_by_the_other(
    ceph: Ceph, maker: BlockStorage, other: BlockStorage
) -> None:
    source, target = maker.create(), other.create()
    hashes = [_edit(ceph, source, {_START: 1, _MIDDLE: 2, _END: 3})]
    backups = [maker.back_up(source)]
    hashes.append(_edit(ceph, source, {_START: 0, _MIDDLE + _MIB // 2: 4}))
    backups.append(maker.back_up(source, incremental=True))
    for backup in backups:
        record = maker.request("GET", f"/backups/{backup}/export_record", (200,))
        assert json.loads(base64.b64decode(record["backup-record"]["backup_url"]))["id"] == backup
        other.request("POST", "/backups/import_record", (201,), record)
        other.wait("backup", backup, "creating", "available")
    for backup, wanted in zip(backups, hashes, strict=True):
        _edit(ceph, target, {_START: 5, 100 * _MIB: 6})
        other.restore(backup, target)
        assert _edit(ceph, target) == wanted


def _listed(api: BlockStorage) -> dict[str, Any]:
    lists = {
        kind: api.request("GET", f"/{kind}/detail", (200,))[kind]
        for kind in ("volumes", "snapshots", "backups")
    }
    other_words = ("links", "service_uuid")
    return {
        it["id"]: {key: value for key, value in it.items() if key not in other_words}
        for records in lists.values()
        for it in records
    } | {"quota": api.request("GET", f"/os-quota-sets/{api.project}?usage=true", (200,))}


def _arneb_takes_over(context: Context, ceph: Ceph, cinder: Deployment) -> None:
    source = cinder.api.create(name="données", metadata={"owner": "Zoë"})
    wanted, snapshot = _edit(ceph, source, {_MIDDLE: 7}), cinder.api.take_snapshot(source)
    before, folder = _listed(cinder.api), context.new_folder("imported")
    conf = f"--cinder-conf={cinder.config}"
    command: list[str | Path] = [service.binary(context), "volume", "import", conf]
    command.append(f"--data-dir={folder}/data")
    assert "still running" in run(command, 60, ceph.env).output
    cinder.stop()
    ceph.do(f"rbd rename volumes/volume-{source} volumes/{(aside := uuid.uuid4())}")
    assert f"its disk volume-{source} is missing" in run(command, 60, ceph.env).output
    ceph.do(f"rbd rename volumes/{aside} volumes/volume-{source}")
    done = run(command, 60, ceph.env)
    assert done.code == 0, done.output

    api = service.up(context, conf, env=ceph.env, folder=folder).volumes
    after = _listed(api)
    assert after == before, [
        (it, after.get(key)) for key, it in before.items() if it != after.get(key)
    ]
    assert _edit(ceph, api.create(snapshot_id=snapshot)) == wanted


def _run(context: Context) -> Iterator[Result]:
    ceph = Ceph(context, conf="")
    cinder = Deployment(context, context.arneb(), on_ceph(context, ceph))
    cinder.api.lift_quota()
    for store, options in _stores(context, ceph).items():
        if not context.selects(store):
            continue
        cinder.back_up_to(options)
        arneb = service.up(context, f"--cinder-conf={cinder.config}", env=ceph.env).volumes
        exchange = partial(_backups_are_restored_by_the_other, ceph)
        yield check(f"{store}: from Cinder to Arneb", partial(exchange, cinder.api, arneb))
        yield check(f"{store}: from Arneb to Cinder", partial(exchange, arneb, cinder.api))
    if context.selects("import"):
        yield check("import", partial(_arneb_takes_over, context, ceph, cinder))


SUITE = Suite(
    "volume-takeover", "backups to and from real Cinder, and an import from it", _run, slow=True
)
