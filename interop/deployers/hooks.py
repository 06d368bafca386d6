"""What Puppet, the charms, the Kubernetes operator and compose files run, and `arneb ctl`."""

import re
import socket

from interop.deployers.host import COOKIE, UNAVAILABLE, Network, round_trip
from interop.deployers.steps import Steps, same, until

_PRE_STOP = (
    "rabbitmq-upgrade await_online_quorum_plus_one -t 604800"
    " && rabbitmq-upgrade await_online_synchronized_mirror -t 604800"
    " && rabbitmq-upgrade drain -t 604800"
)


def tell(network: Network, step: Steps) -> None:
    _rabbitmqs_names(network, step)
    _own_name(network, step)


def _rabbitmqs_names(network: Network, step: Steps) -> None:
    hosts = first, second = network.host("mq-1"), network.host("mq-2")
    for host in hosts:
        host.configure(cookie=COOKIE)
        host.account = ("nova", "pw-nova")
        host.start()
        host.sh("rabbitmqctl await_startup")

    with step("Puppet finds the node, its version and its cluster's name, with HOME=/tmp"):
        status = first.sh("HOME=/tmp rabbitmqctl status")
        assert status.startswith(f"Status of node {first.node} ..."), status
        assert re.search(r"RabbitMQ version: 4\.\d+\.\d+\n", status), status
        first.sh("HOME=/tmp rabbitmqctl set_cluster_name east")
        assert "\nCluster name: east\n" in first.sh("HOME=/tmp rabbitmqctl -q cluster_status")

    with step("Puppet tests a password with eval", vital=True):
        first.add_account()
        for password, is_right in ("pw-nova", True), ("other", False):
            login = f'list_to_binary("nova"), list_to_binary("{password}")'
            line = f"rabbitmqctl eval 'rabbit_access_control:check_user_pass_login({login}).'"
            same("refused" not in first.sh(line), is_right, f"the verdict on {password}")

    with step("the charm reads the plugins as JSON, and waits for the default pid file"):
        first.sh("rabbitmq-plugins enable rabbitmq_management")
        plugins = first.json("rabbitmq-plugins list")["plugins"]
        states = {it["name"]: (it["enabled"], it["running"]) for it in plugins}
        same(states["rabbitmq_management_agent"], ("implicit", True), "the agent")
        same(states["rabbitmq_prometheus"], ("not_enabled", False), "prometheus")
        first.sh(f"rabbitmqctl wait /var/lib/rabbitmq/mnesia/{first.node}.pid --timeout 180")

    with step("a plugin whose port is taken is not enabled, or the next start would fail"):
        with first.inside(lambda: socket.create_server(("", 15692))):
            first.sh("rabbitmq-plugins enable rabbitmq_prometheus", UNAVAILABLE)
        same(first.sh("rabbitmq-plugins list -E -m -q"), "rabbitmq_management\n", "plugins")

    with step("the operator's startup probe, and its hooks on a node that is alone"):
        probe = "rabbitmqctl eval 'rabbit_nodes:reached_target_cluster_size().' | grep -q '^true$'"
        second.sh(f"{probe} && rabbitmq-queues rebalance all && {_PRE_STOP}")
        second.sh("rabbitmq-upgrade revive")

    with step("a compose file's script joins, stops the node, and starts it as a member"):
        second.sh("rabbitmqctl stop_app && rabbitmqctl reset")
        second.sh(f"rabbitmqctl join_cluster {first.node} --disc && rabbitmqctl stop")
        same(second.ended(), 0, "the server's exit status")
        second.start()
        second.sh("rabbitmqctl await_startup && rabbitmqctl await_online_nodes 2")
        round_trip(first, second, "across")

    with step("close_all_connections --global spares the clients of another node"):
        with first.client(), second.client() as client:
            closed = second.json("rabbitmqctl close_all_connections --global bye")["closed"]
            assert closed == 1 and client.dropped(), closed
        first.sh(f"rabbitmq-plugins -n {second.node} enable rabbitmq_prometheus", 64)

    with step("a node that has lost its majority is alive, tells its status, and is not ready"):
        first.sh("rabbitmqctl stop_app")
        until(lambda: second.fails("rabbitmq-diagnostics check_virtual_hosts"), "it is ready")
        second.sh("rabbitmq-diagnostics ping && rabbitmqctl status")
        same(second.running(), [second.node], "running_nodes")
        first.sh("rabbitmqctl start_app")

    with step("a command for a node of another name leaves the one on that machine alone"):
        first.sh(f"rabbitmqctl -n hare@{second.name} stop_app", UNAVAILABLE)
        second.sh("rabbitmq-diagnostics check_running")

    with step("--erlang-cookie reaches a node from a machine that has none"):
        line = f"rabbitmqctl -n {first.node} list_vhosts -s"
        toolbox = network.host("toolbox")
        toolbox.sh(line, UNAVAILABLE)
        same(toolbox.sh(f"{line} --erlang-cookie {COOKIE}"), "/\n", "vhosts")

    with step("reset takes a stopped node out of its cluster"):
        second.sh("rabbitmqctl stop_app && rabbitmqctl reset && rabbitmqctl start_app")
        for host in hosts:
            same(host.json("rabbitmqctl cluster_status")["disk_nodes"], [host.node], "members")


def _own_name(network: Network, step: Steps) -> None:
    box = network.host("box")
    with step("arneb ctl, with no flag, goes on working once guest is deleted"):
        box.launch("arneb broker")
        box.sh("arneb ctl await_startup && arneb ctl delete_user guest")
        box.sh("arneb ctl add_user nova secret")
        same(box.sh("arneb ctl -s list_users"), "nova\t[]\n", "users")

    with step("from a folder with no control socket, it is refused as guest"):
        box.sh("cd /run && arneb ctl list_users", 77)

    with step("it stops and starts the broker"):
        box.sh("arneb ctl stop_app && arneb ctl ping && arneb ctl start_app && arneb ctl shutdown")
        same(box.ended(), 0, "the server's exit status")
