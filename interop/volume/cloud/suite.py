"""An operator's day with servers, images and volumes, on files that are attached through iSCSI."""

from collections.abc import Iterator
from pathlib import Path

from interop.harness.pytests import run_pytest
from interop.harness.suite import Context, Result, Suite
from interop.volume import iscsi, service
from interop.volume.cloud.deployment import OpenStack
from interop.volume.tgt import Tgt


def _run(context: Context) -> Iterator[Result]:
    cloud = OpenStack(context)
    (conf := context.folder / "cinder.conf").write_text(cloud.login("keystone_authtoken"))
    # The file system is mounted first, so that tgtd has gone when it is unmounted.
    folder, tgt = iscsi.mount_xfs(context), Tgt(context)
    flags = (f"--cinder-conf={conf}", "--backend=a=1000", "--backend=b=10", tgt.flag)
    arneb = service.up(context, *flags, env=tgt.env, folder=folder)
    cloud.keystone.add_block_storage(f"http://127.0.0.1:{arneb.volumes.port}/v3")
    cloud.start(arneb.transport_url)
    env = {"KEYSTONE_URL": cloud.keystone.url}
    yield from run_pytest(context, cloud.venv, Path(__file__).parent, ["test_day.py"], env)


SUITE = Suite(
    "volume-cloud", "servers and images on volumes, with Nova and Glance", _run, slow=True
)
