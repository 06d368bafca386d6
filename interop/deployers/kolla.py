"""kolla-ansible: three nodes from one list, with health checks, metrics and a rolling restart."""

import os
import re
from functools import partial
from typing import Any

from interop.deployers.client import EVERYTHING, FROM_THE_START
from interop.deployers.host import COOKIE, Host, Network, round_trip
from interop.deployers.steps import Steps, same, together, until

_PID_FILE = "/var/lib/rabbitmq/mnesia/rabbitmq.pid"


def _configure(host: Host, members: list[Host]) -> None:
    host.account = ("openstack", "pw-openstack")
    host.configure(
        f"""
        listeners.tcp.1 = {host.ip}:5672
        cluster_partition_handling = pause_minority
        management.listener.ip = {host.ip}
        management.listener.port = 15672
        management.load_definitions = /etc/rabbitmq/definitions.json
        prometheus.tcp.ip = {host.ip}
        prometheus.tcp.port = 15692
        cluster_formation.peer_discovery_backend = rabbit_peer_discovery_classic_config
        """
        + "\n".join(
            f"cluster_formation.classic_config.nodes.{i} = {m.node}" for i, m in enumerate(members)
        ),
        ["management", "prometheus"],
        COOKIE,
    )
    host.write(
        "/etc/rabbitmq/rabbitmq-env.conf",
        f"""\
RABBITMQ_NODENAME={host.node}
RABBITMQ_PID_FILE={_PID_FILE}
RABBITMQ_LOG_BASE=/var/log/kolla/rabbitmq
RABBITMQ_DIST_PORT=25672
RABBITMQ_CTL_ERL_ARGS=""
RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="-kernel inetrc '/etc/rabbitmq/erl_inetrc' +S 2:2"

export ERL_INETRC=/etc/rabbitmq/erl_inetrc
export ERL_EPMD_PORT=4369
export ERL_EPMD_ADDRESS={host.ip}
""",
    )
    host.write("/etc/rabbitmq/erl_inetrc", "")
    host.write(
        "/etc/rabbitmq/advanced.config",
        "[{kernel, [{inet_dist_listen_min, 25672}, {inet_dist_listen_max, 25672},\n"
        f"  {{inet_dist_use_interface, {{{host.ip.replace('.', ',')}}}}}]}}].\n",
    )
    host.write(
        "/etc/rabbitmq/definitions.json",
        {
            "vhosts": [{"name": "/"}],
            "users": [
                {"name": "openstack", "password": "pw-openstack", "tags": "administrator"},
                {"name": "monitoring", "password": "pw-monitoring", "tags": "monitoring"},
            ],
            "permissions": [
                {"user": "openstack", "vhost": "/", **EVERYTHING},
                {
                    "user": "monitoring",
                    "vhost": "/",
                    "configure": "^$",
                    "write": "^$",
                    "read": ".*",
                },
            ],
            "policies": [
                {
                    "vhost": "/",
                    "name": "stream-retention",
                    "apply-to": "streams",
                    "pattern": ".+",
                    "priority": 1,
                    "definition": {"max-age": "1800s", "stream-max-segment-size-bytes": 5_000_000},
                }
            ],
        },
    )
    host.file("/var/log/kolla/rabbitmq").mkdir(parents=True)


def tell(network: Network, step: Steps) -> None:
    hosts = first, second, third = [network.host(f"control{i}") for i in (1, 2, 3)]
    nodes = [host.node for host in hosts]
    sent: list[str] = []
    for host in hosts:
        _configure(host, hosts)

    def drained(host: Host) -> Any:
        return host.json(f"rabbitmq-diagnostics status -n {host.node}")["is_under_maintenance"]

    def start(host: Host) -> None:
        host.launch()
        host.sh(f"rabbitmqctl wait --timeout 90 {_PID_FILE}")

    def publish(host: Host) -> None:
        with host.client() as client:
            for queue in "rpc", "fanout":
                client.send(queue, f"m{len(sent)}")
        sent.append(f"m{len(sent)}")

    with step("rabbitmqctl --version prints a bare 4.x.y, with no node running"):
        version = first.sh("rabbitmqctl --version")
        assert re.fullmatch(r"4\.\d+\.\d+\n", version), f"it prints {version!r}"

    with step("rabbitmqctl wait gives up when no node starts"):
        first.fails(f"rabbitmqctl wait --timeout 2 {_PID_FILE}")

    with step("the first node starts while the others are absent, and wait returns", vital=True):
        start(first)

    with step("the other two start in turn, and every node sees three running", vital=True):
        start(second)
        start(third)
        until(lambda: all(host.running() == nodes for host in hosts), "one does not see all three")

    with step("the pid file of rabbitmq-env.conf holds the server's process id"):
        pid = int(first.file(_PID_FILE).read_text())
        assert os.getsid(pid) == first.server.pid, f"process {pid} is not the server or its child"

    with step("definitions.json gives its users on every node, and no guest"):
        same(third.users(), {"openstack": ["administrator"], "monitoring": ["monitoring"]}, "users")
        assert all(host.admits() for host in hosts), "openstack is refused on a node"

    with step("the listeners are on the configured address only"):
        for port in 5672, 15672, 15692:
            until(partial(first.listens, port), f"port {port} is closed", 10)
            assert not first.inside(partial(first.listens, port, "127.0.0.1")), (
                f"port {port} is open on loopback too"
            )

    with step("HAProxy's check, /api/overview as monitoring, is 200 on every node"):
        for host in hosts:
            host.api("overview", account=("monitoring", "pw-monitoring"))
            same(host.get("/api/overview")[0], 401, "with no login")

    for verb in [
        "ping",
        "status",
        "check_running",
        "check_local_alarms",
        "check_port_connectivity",
        "check_virtual_hosts",
    ]:
        with step(f"health check: rabbitmq-diagnostics -q {verb}"):
            for host in first, third:
                host.sh(f"rabbitmq-diagnostics -t 5 -q {verb}")

    with step("enable_feature_flag all, and maintenance_mode_status is listed as enabled"):
        first.sh("rabbitmqctl enable_feature_flag all")
        flags = dict(
            line.split("\t") for line in second.sh("rabbitmqctl list_feature_flags -q").splitlines()
        )
        same(flags.get("maintenance_mode_status"), "enabled", "the flag")

    with step("a quorum queue and a stream take messages on every node", vital=True):
        with first.client() as client:
            client.queue("rpc", "quorum")
            client.queue("fanout", "stream")
        for host in hosts:
            publish(host)

    with step("the prechecks' list_queues and list_policies"):
        queues = second.json("rabbitmqctl list_queues --silent name type")
        same(
            {q["name"]: q["type"] for q in queues}, {"rpc": "quorum", "fanout": "stream"}, "queues"
        )
        rows = [
            line.split("\t")
            for line in second.sh("rabbitmqctl list_policies --silent").splitlines()
        ]
        same([row[:4] for row in rows], [["/", "stream-retention", ".+", "streams"]], "policies")

    with step("rabbitmqctl -n reaches another host's node"):
        same(first.sh(f"rabbitmqctl -n {third.node} list_vhosts --silent").split(), ["/"], "vhosts")

    with step("the log is NODE.log under RABBITMQ_LOG_BASE, with a time and a level on its lines"):
        assert not first.admits(("intruder", "wrong")), "an unknown user is let in"
        log = first.file(f"/var/log/kolla/rabbitmq/{first.node}.log")
        time = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+(Z|[+-]\d\d:\d\d)"
        line = rf"(?m)^{time} \[(info|notice|warning|error)\] .*intruder"
        until(
            lambda: re.search(line, log.read_text()), "no such line tells of the refused login", 15
        )

    def metrics(path: str) -> str:
        replies = [host.get(path, port=15692) for host in hosts]
        same([status for status, _ in replies], [200] * 3, f"{path} on the three nodes")
        return "".join(text for _, text in replies)

    with step("/metrics on the Prometheus port needs no login, and has what the alert rules use"):
        text = metrics("/metrics")
        for name in (
            "identity_info",
            "build_info",
            "connections",
            "queue_messages_ready",
            "disk_space_available_bytes",
            "process_resident_memory_bytes",
            "resident_memory_limit_bytes",
            "alarms_memory_used_watermark",
        ):
            assert re.search(rf"(?m)^rabbitmq_{name}[ {{]", text), f"no rabbitmq_{name}"

    with step("/metrics/per-object and /metrics/detailed give a queue's depth"):
        detailed = "detailed?family=queue_coarse_metrics"
        for path, name in ("per-object", "rabbitmq"), (detailed, "rabbitmq_detailed"):
            line = rf'(?m)^{name}_queue_messages_ready{{.*queue="rpc".*}} {len(sent)}$'
            assert re.search(line, metrics("/metrics/" + path)), f"{path} lacks the depth of rpc"

    with step("drain closes a node's clients and admits none, while the others serve"):
        same(drained(first), False, "is_under_maintenance before")
        with first.client() as client:
            first.sh(f"rabbitmq-upgrade drain -n {first.node}")
            assert client.dropped(), "a client stays connected"
            same(drained(first), True, "is_under_maintenance")
            assert not first.admits(), "a new client is let in"
            same(drained(second), False, "is_under_maintenance of another node")
        publish(second)

    with step("revive lets clients in again"):
        first.sh(f"rabbitmq-upgrade revive -n {first.node}")
        same(drained(first), False, "is_under_maintenance")
        publish(first)

    with step(
        "a rolling restart: drain, SIGTERM, start and wait, with confirms all along", vital=True
    ):
        for host, other in zip(hosts, [second, third, first], strict=True):
            host.sh(f"rabbitmq-upgrade drain -n {host.node}")
            same(host.stop(), 0, f"the exit status on {host.name}")
            publish(other)
            start(host)
            same(drained(host), False, "is_under_maintenance after a restart")
            publish(host)

    with step("the whole cluster stops, and starts again", vital=True):
        for host in hosts:
            host.stop()
        together(start, hosts)
        first.sh("rabbitmqctl await_online_nodes 3")

    with (
        step("every confirmed message is still in the quorum queue and in the stream"),
        third.client() as client,
    ):
        same(client.bodies("rpc", len(sent)), sent, "the quorum queue")
        same(client.bodies("fanout", len(sent), FROM_THE_START), sent, "the stream")

    with step("stop_app, force_reset and start_app on every node give an empty cluster"):
        for verb in "stop_app", "force_reset", "start_app", "await_online_nodes 3":
            together(partial(Host.sh, line=f"rabbitmqctl {verb}"), hosts)
        same(second.json("rabbitmqctl list_queues"), [], "queues")
        round_trip(first, third, "anew", "quorum")
