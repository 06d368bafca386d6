"""openstack-ansible: three nodes that start alone and join, with TLS and an upgrade's checks."""

import json
import socket
import ssl
from functools import partial
from pathlib import Path
from threading import Thread

from interop.deployers.client import numbered
from interop.deployers.host import COOKIE, UNAVAILABLE, Host, Network, round_trip, system
from interop.deployers.steps import Steps, same, together, until


def _certify(certificate: Path, name: str, *options: object) -> None:
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
    system(*new, "-out", certificate, "-keyout", certificate.with_suffix(".key"), *options)


def _configure(host: Host, authority: Path) -> None:
    _certify(
        host.file("/etc/rabbitmq/rabbitmq.pem"),
        host.name,
        *["-addext", f"subjectAltName=IP:{host.ip}", "-addext", "basicConstraints=CA:FALSE"],
        *["-CA", authority, "-CAkey", authority.with_suffix(".key")],
    )
    host.write("/etc/rabbitmq/ca.pem", authority.read_text())
    tls = """certfile   = /etc/rabbitmq/rabbitmq.pem
        keyfile    = /etc/rabbitmq/rabbitmq.key
        cacertfile = /etc/rabbitmq/ca.pem
        versions.1 = tlsv1.2
        ciphers.1 = ECDHE-ECDSA-AES256-GCM-SHA384
        ciphers.2 = ECDHE-RSA-AES256-GCM-SHA384
        ciphers.3 = DHE-RSA-AES256-GCM-SHA384
        honor_cipher_order = true
        honor_ecc_order = true
        secure_renegotiate = true
        client_renegotiation = false
        verify = verify_none
        fail_if_no_peer_cert = false""".splitlines()
    host.configure(
        f"""
        listeners.tcp.1 = 0.0.0.0:5672
        listeners.ssl.1 = 0.0.0.0:5671
        management.ssl.ip = {host.ip}
        management.ssl.port = 15671
        heartbeat = 640
        handshake_timeout = 40000
        ssl_handshake_timeout = 20000
        collect_statistics_interval = 5000
        vm_memory_high_watermark.relative = 0.2
        cluster_partition_handling = pause_minority
        log.file = false
        log.journald = true
        """
        + "\n".join(
            f"{part}.{line.strip()}" for part in ("ssl_options", "management.ssl") for line in tls
        ),
        cookie=COOKIE,
    )
    host.write(
        "/etc/rabbitmq/rabbitmq-env.conf",
        f"# Managed by Ansible\nNODENAME={host.node}\nUSE_LONGNAME=false\n"
        'RABBITMQ_IO_THREAD_POOL_SIZE=128\nRABBITMQ_SERVER_ERL_ARGS="+P 1048576"\n',
    )
    host.write("/etc/rabbitmq/advanced.config", "[{mnesia, [{dump_log_write_threshold, 300}]}].\n")
    host.account = ("nova", "pw-nova")
    journal = host.systemd_socket("journal/socket")
    Thread(target=lambda: all(iter(lambda: journal.recv(1 << 16), None)), daemon=True).start()


def tell(network: Network, step: Steps) -> None:
    hosts = first, second, third = [network.host(f"infra{i}") for i in (1, 2, 3)]
    stranger, nodes = network.host("stranger"), [h.node for h in hosts]
    authority = network.folder / "ca.pem"
    _certify(authority, "test authority", "-addext", "keyUsage=keyCertSign")
    for host in hosts:
        _configure(host, authority)
    stranger.configure(cookie="THESECRETOFANOTHERCLUSTER")
    trust = partial(ssl.create_default_context, cafile=authority)
    critical = "rabbitmq-diagnostics check_if_node_is_quorum_critical"

    with step("rabbitmq-plugins lists and enables with the node down"):
        same(first.sh("rabbitmq-plugins list -E -m -q").split(), [], "plugins at first")
        for host in hosts:
            host.sh("rabbitmq-plugins enable --offline rabbitmq_management")
        same(first.sh("rabbitmq-plugins list -E -m -q").split(), ["rabbitmq_management"], "plugins")
        same(
            "".join(first.file("/etc/rabbitmq/enabled_plugins").read_text().split()),
            "[rabbitmq_management].",
            "the file",
        )

    with step("cluster_status is exit 69 with the node down"):
        first.sh("rabbitmqctl cluster_status --formatter json", UNAVAILABLE)

    with step("each node starts alone, as a cluster of one", vital=True):
        together(lambda host: host.start(5672, 5671), hosts)
        for host in hosts:
            host.sh("rabbitmqctl await_startup")
            same(host.running(), [host.node], "running_nodes")
        first.add_account("administrator")

    with step("set_cluster_name shows in cluster_status"):
        first.sh("rabbitmqctl set_cluster_name openstack")
        same(first.json("rabbitmqctl cluster_status")["cluster_name"], "openstack", "cluster_name")

    with step("stop_app closes the listeners, and the process stays", vital=True):
        second.sh("rabbitmqctl add_user before-the-join pw")
        for host in second, third:
            host.sh("rabbitmqctl stop_app")
            assert not host.listens(5672), "it still listens"
            host.alive()

    with step("join_cluster and start_app make a cluster of two, then of three", vital=True):
        for count, host in enumerate((second, third), 2):
            host.sh(f"rabbitmqctl join_cluster {first.node}")
            host.sh("rabbitmqctl start_app")
            first.sh(f"rabbitmqctl await_online_nodes {count}")

    with step("await_online_nodes gives up on too high a count"):
        first.fails("rabbitmqctl await_online_nodes 4 --timeout 2")

    with step("cluster_status has the name, the running nodes, no alarms and no partitions"):
        for host in hosts:
            status = host.json("rabbitmqctl cluster_status")
            same(
                (
                    status["cluster_name"],
                    sorted(status["running_nodes"]),
                    sorted(status["disk_nodes"]),
                ),
                ("openstack", nodes, nodes),
                f"on {host.name}",
            )
            same(
                (len(status["alarms"]), len(status["partitions"])), (0, 0), "alarms and partitions"
            )

    with step("a node that joined has the cluster's users, and has lost its own"):
        same(sorted(second.users()), ["guest", "nova"], "users")
        round_trip(second, third, "across", "quorum")

    with step("a node with another cookie can neither join nor give orders"):
        stranger.start()
        stranger.sh("rabbitmqctl await_startup && rabbitmqctl stop_app")
        stranger.fails(f"rabbitmqctl join_cluster {first.node}")
        stranger.fails(f"rabbitmqctl -n {first.node} add_user planted pw")
        stranger.stop()
        same(sorted(first.json("rabbitmqctl cluster_status")["disk_nodes"]), nodes, "members")
        assert "planted" not in first.users(), "the user was added"

    with step(
        "AMQP and the management API are served over TLS, and the heartbeat is the configured one"
    ):
        round_trip(first, second, "secure", port=5671, tls=trust())
        third.api("overview", port=15671, tls=trust())
        with first.client(heartbeat=None) as client:
            same(client.connection._impl.params.heartbeat, 640, "the heartbeat offered")

    with step("ssl_options.versions and .ciphers are obeyed"):

        def handshake(context: ssl.SSLContext) -> str | None:
            with socket.create_connection((first.ip, 5671), 10) as raw:
                try:
                    with context.wrap_socket(raw, server_hostname=first.ip) as secure:
                        return (secure.cipher() or [None])[0]
                except OSError:
                    return None

        same(handshake(trust()), "ECDHE-RSA-AES256-GCM-SHA384", "the cipher")
        newer, unlisted = trust(), trust()
        newer.minimum_version = ssl.TLSVersion.TLSv1_3
        unlisted.maximum_version = ssl.TLSVersion.TLSv1_2
        unlisted.set_ciphers("ECDHE-RSA-AES128-GCM-SHA256")
        same(
            (handshake(newer), handshake(unlisted)),
            (None, None),
            "with TLS 1.3, and with an unlisted cipher",
        )

    with step("guest's deletion and a policy reach every node"):
        first.sh("rabbitmqctl delete_user guest")
        first.sh("""rabbitmqctl set_policy CQv2 '.*' '{"queue-version": 2}' --priority 0""")
        same(sorted(third.users()), ["nova"], "users")
        same([p["name"] for p in second.json("rabbitmqctl list_policies")], ["CQv2"], "policies")

    with step(
        "list_feature_flags gives name, state and stability, and no stable flag stays disabled"
    ):
        flags = first.json("rabbitmqctl list_feature_flags name state stability")
        same({flag["state"] for flag in flags if flag["stability"]}, {"enabled"}, "states")

    with step("the check for deprecated features answers in JSON"):
        answer = first.json("rabbitmq-diagnostics check_if_any_deprecated_features_are_used")
        same(answer["result"], "ok", "result")

    with step(
        "add_member and add_replica grow a queue and a stream, and then no node is critical",
        vital=True,
    ):
        with first.client() as client:
            client.queue("grown", "quorum", quorum_initial_group_size=1)
            client.queue("log", "stream", initial_cluster_size=1)
            client.send("grown", *numbered(5))
        for host in second, third:
            first.sh(f"rabbitmq-queues add_member --vhost / grown {host.node}")
            first.sh(f"rabbitmq-streams add_replica --vhost / log {host.node}")
        first.sh("rabbitmq-upgrade await_online_quorum_plus_one --timeout 60")
        for host in hosts:
            until(partial(host.json, critical), f"{host.name} is critical")

    with step("a node drains and stops, and the others stop counting it as running", vital=True):
        first.sh("rabbitmq-upgrade drain --quiet && rabbitmqctl shutdown")
        first.ended()
        until(lambda: second.running() == nodes[1:], "it is still among running_nodes")

    with step("now the others are quorum-critical, and say for which queues in JSON on stderr"):
        wanted = {("/", "grown", "rabbit_quorum_queue"), ("/", "log", "rabbit_stream_queue")}

        def named() -> bool:
            queues = json.loads(second.fails(critical + " --formatter json").stderr)["queues"]
            got = {(q.get("virtual_host"), q["name"], q.get("type")) for q in queues}
            assert wanted <= got, f"it names {sorted(got, key=str)}"
            return True

        until(named, "the queues are not named", 15)
        second.fails("rabbitmq-upgrade await_online_quorum_plus_one --timeout 3")

    with step("the node comes back, await_online_quorum_plus_one returns, and post_upgrade runs"):
        first.start()
        first.sh("rabbitmqctl await_startup && rabbitmqctl await_online_nodes 3")
        second.sh("rabbitmq-upgrade await_online_quorum_plus_one --timeout 90")
        first.sh("rabbitmq-upgrade post_upgrade")

    with step(
        "forget_cluster_node removes a dead node, and the two that are left keep the messages"
    ):
        third.kill()
        until(lambda: first.running() == nodes[:2], "the dead node is still among running_nodes")
        first.sh(f"rabbitmqctl forget_cluster_node {third.node}")
        same(sorted(second.json("rabbitmqctl cluster_status")["disk_nodes"]), nodes[:2], "members")
        with second.client() as client:
            same(client.bodies("grown", 5), numbered(5), "the queue")
