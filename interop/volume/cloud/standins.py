"""Runs in OpenStack's environment: `standins.py compute ARGUMENT...` or `standins.py MODULE PORT`.

The first is nova-compute with a hypervisor that runs no guests. The second serves a module's WSGI
application, and this module's own stands in for Neutron.
"""

import importlib
import json
import sys
from collections.abc import Callable
from typing import Any


def application(environ: dict[str, str], start_response: Callable[..., object]) -> list[bytes]:
    """A network API with nothing in it. Nova lists a server's ports even if it has none."""
    name = environ["PATH_INFO"].strip("/").removeprefix("v2.0").strip("/").replace("-", "_")
    link = {"rel": "self", "href": f"http://{environ['HTTP_HOST']}/v2.0"}
    body: object = {name: []}
    if not name:
        body = {"versions": [{"id": "v2.0", "status": "CURRENT", "links": [link]}]}
    elif name.startswith("quotas/"):
        body = {"quota": {"port": -1}}
    start_response("200 OK", [("Content-Type", "application/json")])
    return [json.dumps(body).encode()]


def _compute() -> None:
    # It patches the standard library, and so must be imported first.
    command = importlib.import_module("nova.cmd.compute")
    fake: Any = importlib.import_module("nova.virt.fake")

    class Hypervisor(fake.FakeDriverWithoutFakeNodes):
        def get_host_ip_addr(self) -> str:
            return "127.0.0.1"

        def get_volume_connector(self, instance: object) -> dict[str, object]:
            return {"host": self._host, "initiator": f"iqn.2030-01.test:{self._host}"}

        def post_live_migration(self, context: object, instance: object, *_: object) -> None:
            self.destroy(context, instance, None)

    fake.Hypervisor = Hypervisor
    command.main()


def _serve(module: str, port: str) -> None:
    # The services would read these arguments as their own.
    del sys.argv[1:]
    served = importlib.import_module(module).application
    options = {"listen": f"127.0.0.1:{port}", "threads": 8, "max_request_body_size": 1 << 40}
    importlib.import_module("waitress").serve(served, **options)


if __name__ == "__main__":
    if sys.argv[1] == "compute":
        del sys.argv[1]
        _compute()
    else:
        _serve(*sys.argv[1:])
