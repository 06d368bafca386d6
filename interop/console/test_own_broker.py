"""What needs a process of its own: a broker that stands still, other protocols, and volumes."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from interop.protocols.site import Ports
from interop.volume.service import Up

PORTS = Ports()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    flags = ["--backend", "slow=10 volume_copy_bps_limit=65536", *PORTS.arneb_flags()]
    broker = Up(tmp_path_factory.mktemp("up"), Path(os.environ["ARNEB"]), *flags)
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()


def test_a_broker_that_stands_still_gets_a_banner_and_then_fresh_numbers(visitor, broker):
    page, banner = visitor.page, visitor.main.get_by_role("alert")
    broker.api("PUT", ("queues", "/", "q"), {"durable": True})
    page.clock.install()
    page.reload()
    visitor.log_in()
    visitor.open("queue", vhost="/", name="q")
    os.kill(broker.process.pid, signal.SIGSTOP)
    try:
        expect(banner).to_contain_text("does not answer. This page is as it was at")
        page.get_by_role("link", name="Exchanges").click()
        expect(visitor.main).to_have_text("The broker does not answer.")
        page.go_back()
        page.clock.fast_forward(22_000)
    finally:
        os.kill(broker.process.pid, signal.SIGCONT)
    expect(visitor.tile("Ready")).to_have_text("0")
    expect(banner).to_have_count(0)
    message = {"routing_key": "q", "payload": "a"}
    broker.api("POST", ("exchanges", "/", "amq.default", "publish"), message)
    expect(visitor.tile("Ready")).to_have_text("1")


def test_the_volumes_page_has_pools_nodes_and_operations(visitor, broker, tmp_path):
    visitor.log_in()
    visitor.page.get_by_role("link", name="Volumes").click()
    expect(visitor.tile("Volumes")).to_have_text("0")
    source = broker.volumes.create()
    expect(visitor.main.get_by_role("group", name="Volumes")).to_contain_text("1 available")
    expect(visitor.main.get_by_label("Pools").locator("tbody tr")).to_contain_text("1 GiB")
    expect(visitor.row("cinder-scheduler")).to_contain_text("up")
    operations = visitor.main.get_by_label("Operations under way")
    expect(operations).to_contain_text("Nothing is under way")

    file = broker.data_dir / "volumes/slow" / f"volume-{source}"
    with file.open("r+b") as volume:
        volume.write(b"x" * (16 << 20))
    if subprocess.run(["cp", "--reflink=always", file, tmp_path], check=False).returncode == 0:
        pytest.skip("this file system makes a copy in an instant")
    body = {"volume": {"source_volid": source}}
    clone = broker.volumes.request("POST", "/volumes", (202,), body)["volume"]["id"]
    expect(operations.locator("tbody tr")).to_contain_text(f"create volume{clone}arneb@slow")


def test_a_client_of_another_protocol_is_listed_and_closed(visitor):
    greetings = [
        ("MQTT 3.1.1", PORTS.mqtt, b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01c"),
        ("STOMP 1.2", PORTS.stomp, b"CONNECT\naccept-version:1.2\n\n\0"),
    ]
    visitor.log_in()
    for protocol, port, greeting in greetings:
        with socket.create_connection(("127.0.0.1", port), 20) as client:
            client.sendall(greeting)
            assert client.recv(1)
            visitor.open("connections", search=protocol)
            visitor.row(protocol).get_by_role("link").click()
            expect(visitor.main.get_by_label("Client")).to_contain_text(protocol)
            visitor.do("Close", {})
            while client.recv(4096):
                pass
            expect(visitor.row(protocol)).to_have_count(0)


def test_an_export_has_nothing_of_the_services_own_and_imports_cleanly(visitor, tmp_path):
    visitor.log_in()
    visitor.open("vhosts")
    with visitor.page.expect_download() as download:
        visitor.click("Export definitions")
    download.value.save_as(file := tmp_path / "definitions.json")
    exported = json.loads(file.read_text())
    assert [it["name"] for it in exported["users"]] == ["guest"]
    names = [it["name"] for it in exported["queues"]]
    assert "cinder-scheduler" in names
    assert [it for it in names if "fanout" in it or it.startswith("reply_")] == []
    visitor.do("Import definitions", {"File": str(file)})
    expect(visitor.toasts).to_contain_text("Imported 1 user")
