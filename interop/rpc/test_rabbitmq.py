"""What takes RabbitMQ's own configuration or rabbitmqctl: TLS, and an alarm that comes and goes."""

from dataclasses import replace

from interop.rpc.peers import equal, raised


def over_tls(cloud, tls, host="localhost", ca="ca.pem"):
    options = f"ssl=true&ssl_ca_file={tls.folder / ca}"
    options += f"&ssl_cert_file={tls.folder}/leaf.pem&ssl_key_file={tls.folder}/leaf.key"
    return replace(cloud, base_url=f"rabbit://{host}:{tls.port}/").with_options(options)


def test_tls_with_a_client_certificate(cloud, _broker, tls):
    for version in ("1.2", "1.3"):
        versions = f"tls_minimum_version={version}&tls_maximum_version={version}"
        rust = over_tls(cloud, tls).with_options(versions).rust()
        equal(rust.call(rust.serve(), "echo", {"value": "x" * 300_000}), "x" * 300_000)


def test_the_driver_connects_through_tls(cloud, _broker, tls):
    driver = over_tls(cloud, tls).with_options("ssl_version=TLSv1_2").driver()
    equal(driver.call(driver.serve(), "echo", {"value": 1}), 1)


def test_tls_trusts_no_other_authority_or_name(cloud, _broker, tls):
    for wrong, reason in (
        ({"ca": "other.pem"}, "UnknownIssuer"),
        ({"host": "127.0.0.1"}, "not valid for name"),
    ):
        rust = over_tls(cloud, tls, **wrong).rust()
        error = raised(lambda rust=rust: rust.call("t", "echo", timeout=2))
        assert reason in error.text, error


def test_the_timeout_covers_a_memory_alarm_and_what_timed_out_is_not_sent(cloud, broker, _tls):
    rust = cloud.rust()
    topic = rust.serve()
    equal(broker.ctl("set_vm_memory_high_watermark", "0").code, 0)
    try:
        error = raised(lambda: rust.call(topic, "echo", {"value": 1}, timeout=2))
        assert "the broker blocks publishers: low on memory" in error.text, error
        raised(lambda: rust.cast_work(topic, "given up", timeout=0.1))
    finally:
        broker.ctl("set_vm_memory_high_watermark", "0.6")
    rust.cast_work(topic, "afterwards")
    equal([event["name"] for event in rust.events(1, event="finished")], ["afterwards"])
