"""Runs in Cinder's environment: `launch.py SERVICE ARGUMENT...`.

It is that service of Cinder's, but needs no `sudo`, no iSCSI initiator and no `/etc/ceph`.
"""

import importlib
import os
import sys
from pathlib import Path
from typing import Any


def _module(name: str) -> Any:
    return importlib.import_module(name)


def _keyring(_given: object, cluster: str, user: str) -> str:
    return Path(os.environ["CEPH_CONF"]).with_name(f"{cluster}.client.{user}.keyring").read_text()


def main() -> None:
    name = sys.argv.pop(1)
    sys.argv[0] = f"cinder-{name}"
    # It may patch the standard library, and so must be imported first.
    service = _module(f"cinder.cmd.{name}")
    if name == "backup":
        _module("cinder.privsep").sys_admin_pctxt.set_client_mode(False)
        utils = _module("cinder.volume.volume_utils")
        utils.brick_get_connector_properties = lambda *_, **__: {"host": "interop"}
        connector = _module("os_brick.initiator.connectors.rbd").RBDConnector
        connector._check_or_get_keyring_contents = staticmethod(_keyring)
    service.main()


if __name__ == "__main__":
    main()
