"""The container image's variables and conf.d, definitions, and the usual probes."""

import base64
import hashlib
import os

from interop.deployers.client import EVERYTHING, GUEST
from interop.deployers.host import UNAVAILABLE, Host, Network, round_trip
from interop.deployers.steps import Steps, same, until


def _image(network: Network, name: str, **env: str) -> Host:
    """A host as the image with the management plugin leaves it."""
    host = network.host(name, **env)
    host.write("/etc/rabbitmq/enabled_plugins", "[rabbitmq_management,rabbitmq_prometheus].\n")
    host.write(
        "/etc/rabbitmq/conf.d/10-defaults.conf",
        "## For containers\nloopback_users.guest = false\nlog.console = true\n",
    )
    return host


def _hashed(password: str) -> str:
    salt = os.urandom(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def tell(network: Network, step: Steps) -> None:
    app = _image(
        network,
        "app",
        RABBITMQ_DEFAULT_USER="admin",
        RABBITMQ_DEFAULT_PASS="s3cret #1",
        RABBITMQ_DEFAULT_VHOST="shop",
        BEAT="17",
    )
    app.account = ("admin", "s3cret #1")
    app.write(
        "/etc/rabbitmq/conf.d/20-site.conf",
        "channel_max = 100\nheartbeat = $(BEAT)\nmax_message_size = 4096\n",
    )
    app.write("/etc/rabbitmq/conf.d/90-override.conf", "channel_max = 55 # the last file wins\n")
    app.write("/etc/rabbitmq/conf.d/99-old.conf.disabled", "channel_max = 7\n")

    def health(name: str) -> int:
        return app.get(f"/api/health/checks/{name}", app.account)[0]

    with step("the probes fail before the node has started"):
        app.sh("rabbitmq-diagnostics -q ping", UNAVAILABLE)
        app.sh("rabbitmqctl status", UNAVAILABLE)

    with step("starts from variables and conf.d, with no rabbitmq.conf", vital=True):
        app.start(5672, 15672, 15692)
        app.sh("rabbitmqctl await_startup")

    with step("RABBITMQ_DEFAULT_USER, _PASS and _VHOST take the place of guest and /"):
        round_trip(app, app, "orders", vhost="shop")
        same(
            {u["name"]: u["tags"] for u in app.api("users")}, {"admin": ["administrator"]}, "users"
        )
        same([v["name"] for v in app.api("vhosts")], ["shop"], "vhosts")

    with (
        step("conf.d is read in order, only its .conf files, and $(NAME) is a variable"),
        app.client(vhost="shop", heartbeat=None) as client,
    ):
        agreed = client.connection._impl.params
        same((agreed.channel_max, agreed.heartbeat), (55, 17), "channel_max and heartbeat")
        same(
            client.refusal(lambda: client.send("orders", "x" * 5000)),
            406,
            "a message over max_message_size",
        )

    with step(
        "log.console sends the log to standard output, with the line that test harnesses wait for"
    ):
        until(
            lambda: "Server startup complete" in app.file("stdout").read_text(),
            "no `Server startup complete`",
            15,
        )

    for probe in (
        "rabbitmq-diagnostics -q ping",
        "rabbitmqctl status",
        "rabbitmqctl node_health_check",
        "rabbitmq-diagnostics -q check_running && rabbitmq-diagnostics -q check_local_alarms",
        "rabbitmq-diagnostics check_port_connectivity",
        "rabbitmq-diagnostics -q check_protocol_listener amqp",
        "rabbitmq-upgrade await_online_quorum_plus_one -t 30",
    ):
        with step(f"probe: {probe}"):
            app.sh(probe)

    with step("probe: check_port_listener tells an open port from a closed one"):
        app.sh("rabbitmq-diagnostics -q check_port_listener 5672")
        app.fails("rabbitmq-diagnostics -q check_port_listener 5673")

    with step("probe: the health checks over HTTP"):
        for name in (
            "alarms",
            "local-alarms",
            "virtual-hosts",
            "port-listener/5672",
            "is-in-service",
            "ready-to-serve-clients",
        ):
            same(health(name), 200, name)
        same(health("port-listener/5673"), 503, "port-listener/5673")

    with step(
        "a disk alarm fails the readiness probes but not the liveness probe, until it clears"
    ):
        app.sh("rabbitmqctl set_disk_free_limit 900000GB")
        try:
            until(
                lambda: app.fails("rabbitmq-diagnostics -q check_local_alarms"),
                "check_local_alarms passes",
            )
            same(health("local-alarms"), 503, "local-alarms")
            assert app.json("rabbitmqctl cluster_status")["alarms"], "cluster_status has no alarm"
            app.sh("rabbitmq-diagnostics -q ping")
        finally:
            app.sh("rabbitmqctl set_disk_free_limit 50MB")
        until(lambda: health("local-alarms") == 200, "the alarm stays")

    with step("after stop_app, ping passes and check_running fails; start_app undoes it"):
        app.sh("rabbitmqctl stop_app && rabbitmq-diagnostics -q ping")
        app.fails("rabbitmq-diagnostics -q check_running")
        app.sh("rabbitmqctl start_app && rabbitmq-diagnostics -q check_running")
        assert app.admits(vhost="shop"), "a client is refused"

    with step(
        "SIGTERM ends it with 0; on the same volume, a new RABBITMQ_DEFAULT_PASS changes nothing"
    ):
        with app.client(vhost="shop") as client:
            client.send("orders", "kept")
        same(app.stop(), 0, "the exit status")
        app.env["RABBITMQ_DEFAULT_PASS"] = "ignored"
        app.start()
        assert not app.admits(("admin", "ignored"), "shop"), "the new password works"
        with app.client(vhost="shop") as client:
            same(client.bodies("orders"), ["kept"], "the queue")

    with step("stop_app, reset and start_app give an empty node"):
        app.sh("rabbitmqctl stop_app && rabbitmqctl reset && rabbitmqctl start_app")
        same(app.json("rabbitmqctl list_queues -p shop name"), [], "queues")
        assert app.admits(("admin", "ignored"), "shop"), "the default user was not made anew"
        app.stop()

    seeded = _image(network, "seeded")
    seeded.account = ("svc", "pw-svc")
    seeded.configure("load_definitions = /etc/rabbitmq/definitions.json")
    seeded.write(
        "/etc/rabbitmq/definitions.json",
        {
            "vhosts": [{"name": "/"}],
            "users": [
                {
                    "name": "svc",
                    "password_hash": _hashed("pw-svc"),
                    "tags": ["administrator"],
                    "hashing_algorithm": "rabbit_password_hashing_sha256",
                }
            ],
            "permissions": [{"user": "svc", "vhost": "/", **EVERYTHING}],
            "exchanges": [
                {
                    "name": "events",
                    "vhost": "/",
                    "type": "topic",
                    "durable": True,
                    "auto_delete": False,
                    "arguments": {},
                }
            ],
            "queues": [
                {
                    "name": "audit",
                    "vhost": "/",
                    "durable": True,
                    "auto_delete": False,
                    "arguments": {"x-queue-type": "quorum"},
                }
            ],
            "bindings": [
                {
                    "source": "events",
                    "vhost": "/",
                    "destination": "audit",
                    "destination_type": "queue",
                    "routing_key": "order.#",
                    "arguments": {},
                }
            ],
        },
    )

    with step(
        "load_definitions gives hashed users and a topology before the port opens, and no guest"
    ):
        seeded.start()
        with seeded.client() as client:
            client.send("order.paid", "seen", exchange="events")
            same(client.bodies("audit"), ["seen"], "the queue")
        assert not seeded.admits(GUEST), "guest is let in"

    moved = _image(
        network,
        "moved",
        RABBITMQ_NODENAME="bunny@moved",
        RABBITMQ_NODE_PORT="5680",
        RABBITMQ_MNESIA_BASE="/var/lib/volume",
        RABBITMQ_CONFIG_FILE="/etc/site/broker.conf",
        RABBITMQ_ENABLED_PLUGINS_FILE="/etc/site/plugins",
    )
    moved.write("/etc/site/broker.conf", "management.tcp.port = 8080\n")
    moved.write("/etc/site/plugins", "[rabbitmq_management].\n")

    with step(
        "variables move the node's name, port, data, configuration and plugins; guest may be remote"
    ):
        moved.start(5680, 8080)
        round_trip(moved, moved, "here", port=5680)
        same(moved.running(), ["bunny@moved"], "running_nodes")
        assert not moved.listens(5672) and not moved.listens(15692), "a default port is open"
        assert any(moved.file("/var/lib/volume").iterdir()), "RABBITMQ_MNESIA_BASE is empty"

    with step("export_definitions from one node, import_definitions into another"):
        seeded.sh("rabbitmqctl export_definitions /run/exported.json")
        moved.write("/run/exported.json", seeded.file("/run/exported.json").read_text())
        moved.sh("rabbitmqctl import_definitions /run/exported.json")
        until(
            lambda: moved.api("queues/%2F/audit/bindings", account=seeded.account, port=8080)[1],
            "no binding",
        )

    with step("a value that makes no sense stops the start, and its key is named"):
        broken = _image(network, "broken")
        broken.configure("channel_max = plenty")
        done = broken.attempt("rabbitmq-server")
        assert done.returncode == 2 and "channel_max" in done.stderr, done
