"""oslo.messaging and shovels over TLS, with certificates that OpenSSL makes."""

import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from interop.harness import install, process
from interop.harness.brokers import Broker
from interop.harness.suite import Context, Result, Suite, check
from interop.oslo.suite import oslo_python

_SUBJECT = "/C=NZ/O=Cloud, Inc./CN=nova"
_USER = r"CN=nova,O=Cloud\, Inc.,C=NZ"
_LEAF = ("-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE")


def make_certificates(folder: Path) -> None:
    for name, subject, *more in (
        ("ca", "/CN=Test CA", "-addext", "keyUsage=keyCertSign"),
        ("server", "/CN=broker", *_LEAF, "-addext", "subjectAltName=IP:127.0.0.1"),
        ("client", _SUBJECT, *_LEAF),
    ):
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", subject]
        install.step(*request, "-keyout", f"{name}.key", "-out", f"{name}.pem", *more, cwd=folder)


def _start(context: Context, folder: Path, port: int) -> Broker:
    if context.binary:
        (config := folder / "arneb.toml").write_text(f"""
            tls_listen = "127.0.0.1:{port}"
            tls_cert = "server.pem"
            tls_key = "server.key"
            tls_client_ca = "ca.pem"
            tls_client_cert = "optional"
            tls_login_from = "distinguished_name"
        """)
        return context.arneb("--config", config)
    rabbitmq = context.rabbitmq(f"""
        listeners.ssl.1 = 127.0.0.1:{port}
        ssl_options.certfile = {folder}/server.pem
        ssl_options.keyfile = {folder}/server.key
        ssl_options.cacertfile = {folder}/ca.pem
        ssl_options.verify = verify_peer
        ssl_options.fail_if_no_peer_cert = false
        auth_mechanisms.1 = AMQPLAIN
        auth_mechanisms.2 = EXTERNAL
    """)
    enable = ("rabbitmq-plugins", "enable", "rabbitmq_auth_mechanism_ssl")
    install.step("env", *enable, env=rabbitmq.environment())
    return rabbitmq


def _shovel_ends_as(broker: Broker, uri: str, state: str) -> None:
    shovel = {"src-uri": uri, "src-queue": "in", "dest-uri": "amqp://", "dest-queue": "out"}
    name = uuid.uuid4().hex
    broker.api("PUT", ("parameters", "shovel", "/", name), {"value": shovel})

    def states() -> set[str]:
        return {it["state"] for it in broker.api("GET", "shovels") if it["name"] == name}

    broker.process.wait_until("the shovel's first try", lambda: bool(states() - {"starting"}))
    assert states() == {state}, broker.api("GET", "shovels")


def _run(context: Context) -> Iterator[Result]:
    folder, port = context.new_folder("certificates"), process.free_port()
    make_certificates(folder)
    broker = _start(context, folder, port)
    everything = dict.fromkeys(("configure", "write", "read"), ".*")
    broker.api("PUT", ("users", _USER), {"password_hash": "", "tags": ""})
    broker.api("PUT", ("permissions", "/", _USER), everything)

    certificate = "ssl_cert_file = client.pem\nssl_key_file = client.key\n"
    for test, login, options in (
        ("a call with a password", "guest:guest", ""),
        ("a call with a certificate", "x:x", f"{certificate}rabbit_login_method = EXTERNAL\n"),
    ):
        if context.selects(test):
            (folder / "oslo.conf").write_text(
                f"[DEFAULT]\ntransport_url = rabbit://{login}@127.0.0.1:{port}/\n"
                f"[oslo_messaging_rabbit]\nssl = true\nssl_ca_file = ca.pem\n{options}"
            )
            worker = ("-m", "interop.operating.oslo_call", "--config-file", "oslo.conf")
            finished = process.run([oslo_python(), *worker], 60, cwd=folder)
            yield Result(test, None if finished.code == 0 else finished.output)

    trusting = f"127.0.0.1:{port}?cacertfile={folder}/ca.pem"
    own = f"certfile={folder}/client.pem&keyfile={folder}/client.key&auth_mechanism=external"
    for test, place, state in (
        ("a shovel with a password", trusting, "running"),
        ("a shovel with a certificate", f"x:x@{trusting}&{own}", "running"),
        ("a shovel refuses an unknown authority", f"127.0.0.1:{port}", "terminated"),
        ("a shovel refuses another name", f"{trusting}&server_name_indication=mq", "terminated"),
    ):
        if context.binary and context.selects(test):
            yield check(test, partial(_shovel_ends_as, broker, f"amqps://{place}", state))


SUITE = Suite("tls", "calls and shovels over TLS, with and without a certificate", _run)
