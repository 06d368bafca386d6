"""Reaches the hosts node-1 and node-2 of the `compute` example: any one, a named one, and all.

pip install oslo.messaging
python compute_client.py [TRANSPORT_URL]
"""

import sys

import oslo_messaging
from compute_errors import OutOfMemory
from oslo_config import cfg


def main(url: str = "rabbit://localhost") -> None:
    transport = oslo_messaging.get_rpc_transport(
        cfg.CONF, url, allowed_remote_exmods=["compute_errors"]
    )
    target = oslo_messaging.Target(topic="example-compute", version="1.0")
    compute = oslo_messaging.get_rpc_client(transport, target)
    context = {"project_id": "demo"}

    web = compute.call(context, "boot", name="web", memory_mib=512)
    print(f"any host: {web['name']} runs on {web['host']}")

    node_2 = compute.prepare(server="node-2")
    database = node_2.call(context, "boot", name="database", memory_mib=1024)
    print(f"one host: {database['name']} runs on {database['host']}")

    try:
        node_2.call(context, "boot", name="giant", memory_mib=1 << 20)
    except OutOfMemory as error:
        print(f"refused: {error.host} has {error.free_mib} MiB left")

    for name in (web["name"], database["name"]):
        compute.prepare(fanout=True, version="1.1").cast(context, "destroy", name=name)
        print(f"all hosts: destroy {name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
