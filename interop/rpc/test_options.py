"""The transport's other options, each shared by the rabbit driver, the library and our driver."""

from interop.rpc.peers import equal, unique


def meet(cloud):
    """The broker refuses a later server if it declares anything differently."""
    peers = {"python": cloud.python(), "rust": cloud.rust(), "driver": cloud.driver()}
    topic = unique("topic")
    for name, peer in peers.items():
        peer.serve(topic, server=name)
    for sender, name in (
        ("rust", "python"),
        ("python", "rust"),
        ("driver", "python"),
        ("python", "driver"),
    ):
        client, server = peers[sender], peers[name]
        equal(client.call(topic, "echo", {"value": "é" * 999}, server=name), "é" * 999)
        client.cast_work(topic, fanout := unique("fanout"), fanout=True)
        server.events(1, event="finished", name=fanout)


def test_durable_queues_with_gzip(cloud):
    meet(cloud.with_options("amqp_durable_queues=1&kombu_compression=gzip"))


def test_auto_delete_and_ha_queues_with_bzip2(cloud):
    meet(cloud.with_options("amqp_auto_delete=1&rabbit_ha_queues=1&kombu_compression=bzip2"))


def test_quorum_queues_with_limits_and_without_streams(cloud):
    options = "rabbit_quorum_queue=1&rabbit_transient_quorum_queue=1&rabbit_login_method=PLAIN"
    limits = "rabbit_quorum_delivery_limit=3&rabbit_quorum_max_memory_length=9"
    meet(cloud.with_options(f"{options}&{limits}&rabbit_transient_queues_ttl=60"))


def test_a_durable_server_joins_queues_that_are_not_durable(cloud):
    topic = cloud.rust().serve()
    durable = cloud.with_options("amqp_durable_queues=1").rust()
    durable.serve(topic, server="b")
    equal(durable.call(topic, "work", {"name": "x", "seconds": 0}, server="b"), "b")
