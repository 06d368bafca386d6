"""The modules of Ansible's community.rabbitmq, each run twice."""

import json
import sys

from interop.deployers.client import numbered
from interop.deployers.host import Network, round_trip
from interop.deployers.steps import Steps, same, until


def tell(network: Network, step: Steps) -> None:
    box = network.host("box")
    box.account, node = ("nova", "first"), {"node": box.node}
    nova = dict(
        node,
        user="nova",
        password="first",
        vhost="/nova",
        configure_priv=".*",
        read_priv=".*",
        write_priv=".*",
    )
    policy = dict(
        node, name="expiry", vhost="/nova", pattern="^short", apply_to="queues", priority=1
    )

    def module(name: str, /, **arguments: object) -> bool:
        """Runs a module as Ansible does on its target. Returns whether it reports a change."""
        box.write("/run/task.json", {"ANSIBLE_MODULE_ARGS": arguments})
        path = f"ansible_collections.community.rabbitmq.plugins.modules.rabbitmq_{name}"
        done = box.attempt(f"'{sys.executable}' -m {path} /run/task.json")
        assert done.stdout.strip(), f"rabbitmq_{name}: {done.stderr[-200:]}"
        result = json.loads(done.stdout)
        assert not result.get("failed"), f"rabbitmq_{name}: {result.get('msg')}"
        return bool(result.get("changed"))

    def twice(name: str, /, **arguments: object) -> None:
        same(
            [module(name, **arguments) for _ in range(2)],
            [True, False],
            f"rabbitmq_{name}'s `changed`",
        )

    with step("plugin: enabled offline, before the first start"):
        twice("plugin", names="rabbitmq_management", state="enabled", broker_state="offline")

    with step("the node starts with that plugin", vital=True):
        box.start(5672, 15672)
        box.sh("rabbitmqctl await_startup")

    with step("vhost: present", vital=True):
        twice("vhost", **node, name="/nova")

    with step("user: present, with permissions", vital=True):
        twice("user", **nova)
        round_trip(box, box, "first", vhost="/nova")

    with step("user: a new password and a tag, with update_password=always"):
        twice(
            "user", **dict(nova, password="second"), update_password="always", tags="administrator"
        )
        box.account = ("nova", "second")
        same(box.api("whoami")["tags"], ["administrator"], "tags")

    with step("user: topic permissions"):
        twice(
            "user",
            **nova,
            tags="administrator",
            topic_permissions=[
                {
                    "vhost": "/nova",
                    "exchange": "amq.topic",
                    "read_priv": ".*",
                    "write_priv": "^compute",
                }
            ],
        )
        with box.client(vhost="/nova") as client:
            client.send("compute.host1", "allowed", exchange="amq.topic")
            same(
                client.refusal(lambda: client.send("other", "no", exchange="amq.topic")),
                403,
                "another key",
            )

    with step("user: one with no password"):
        twice("user", **node, user="by-certificate")
        assert not box.admits(("by-certificate", "")), "an empty password is let in"

    with step("user_limits, vhost_limits, parameter and global_parameter"):
        twice("user_limits", **node, user="nova", max_connections=50, max_channels=60)
        twice("vhost_limits", **node, vhost="/nova", max_connections=70, max_queues=80)
        limits = {"component": "vhost-limits", "name": "limits", "vhost": "/nova"}
        twice("parameter", **node, **limits, state="absent")
        twice("global_parameter", **node, name="cluster_name", value='"east"')

    with step("user: guest absent"):
        twice("user", **node, user="guest", state="absent")
        assert "guest" not in box.users(), "guest is still there"

    with step("policy: present, and in force"):
        twice("policy", **policy, tags={"max-length": 2})
        with box.client(vhost="/nova") as client:
            client.queue("short")
            client.send("short", *numbered(5))
            same(client.bodies("short", 2), numbered(2, 3), "the queue")

    with step("policy: changed, then absent"):
        twice("policy", **policy, tags={"max-length": 3})
        twice("policy", **policy, tags={"max-length": 3}, state="absent")
        same(box.json("rabbitmqctl list_policies -p /nova"), [], "policies")

    with step("plugin: enabled and disabled online, which opens and closes its port"):
        assert not box.listens(15692), "the Prometheus port is open without its plugin"
        twice("plugin", names="rabbitmq_prometheus", state="enabled", new_only=True)
        until(lambda: box.get("/metrics", port=15692)[0] == 200, "no metrics")
        twice("plugin", names="rabbitmq_prometheus", state="disabled")
        until(lambda: not box.listens(15692), "the port is still open")

    with step("feature_flag: one that is enabled is no change"):
        for name in "quorum_queue", "stream_queue":
            same(module("feature_flag", **node, name=name), False, f"`changed` for {name}")

    with step("upgrade: drain, then revive"):
        twice("upgrade", **node, action="drain")
        assert not box.admits(vhost="/nova"), "a drained node lets a client in"
        twice("upgrade", **node, action="revive")
        assert box.admits(vhost="/nova"), "a revived node refuses a client"

    with step("vhost: tracing on, then the vhost absent"):
        twice("vhost", **node, name="/nova", tracing=True)
        twice("vhost", **node, name="/nova", state="absent")
        same(box.sh("rabbitmqctl list_vhosts --silent").split(), ["/"], "vhosts")
