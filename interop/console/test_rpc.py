"""The observer's pages. Requests and replies are written by hand, in oslo.messaging's format."""

import json
import re

import amqp
from playwright.sync_api import expect

from interop.console.browser import Console

LOST, ANSWERED = "1" * 32, "2" * 32
HOSTILE = "<img src=x onerror=alert(1)>"


def send(channel, exchange, key, expiration="600000", **payload):
    payload |= {"_context_request_id": "req-7", "_context_auth_token": "gAAAAsecret"}
    body = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(payload)})
    message = amqp.Message(body, content_type="application/json", expiration=expiration)
    channel.basic_publish(message, exchange, key)


def test_a_failure_leads_to_its_verdict_and_its_trace(console, channel, vhost):
    for queue in ("compute", "reply_1"):
        channel.queue_declare(queue, auto_delete=False)
    channel.queue_bind("compute", "amq.topic", "compute")
    send(channel, "amq.topic", "compute", method="reboot", _msg_id=ANSWERED, _reply_q="reply_1")
    channel.basic_get("compute", no_ack=True)
    send(channel, "", "reply_1", failure=None, ending=True, _msg_id=ANSWERED)
    channel.basic_get("reply_1", no_ack=True)
    send(channel, "amq.topic", "nowhere", method=HOSTILE, _msg_id=LOST, _reply_q="reply_1")
    send(channel, "amq.topic", "compute", method="build")

    console.open("rpc", vhost=vhost)
    expect(console.tile("Calls")).to_have_text("2")
    expect(console.main.get_by_label("Which service calls which")).to_contain_text("1 failed")
    console.main.get_by_label("Recent failures").get_by_role("link", name=HOSTILE).click()
    expect(console.main.get_by_label("Verdict")).to_contain_text("No queue is bound to 'nowhere'")
    console.main.get_by_role("link", name="req-7").click()
    diagram = console.main.get_by_label("Sequence diagram")
    expect(diagram.locator(".hop title")).to_have_text(["reboot", "answered", HOSTILE, "build"])

    frames = f"[req-7 {'a' * 32}] File amqpdriver.py: 'to message ID %s' % msg_id\n" * 80
    console.main.get_by_role("textbox").fill(f"{frames}Timed out: message ID {ANSWERED}")
    console.click("Explain")
    expect(console.main.get_by_label("Verdict")).to_contain_text("answered")
    console.open("rpc-method", vhost=vhost, topic="compute", name="reboot")
    expect(console.main.get_by_role("img", name="Latency in milliseconds")).to_be_visible()

    console.open("queue", vhost=vhost, name="compute")
    console.click("Peek")
    expect(console.main.locator("pre")).to_contain_text('auth_token\\": \\"***')


def test_the_doctors_finding_has_its_verdict_and_every_time_names_the_browsers_zone(
    browser, broker, channel, vhost
):
    channel.queue_declare("compute", auto_delete=False)
    channel.queue_bind("compute", "amq.topic", "compute")
    send(channel, "amq.topic", "compute", "1", method="reboot", _msg_id=LOST, _reply_q="reply_1")
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        console = Console(context.new_page(), broker.http_url)
        console.log_in()
        console.open("rpc", vhost=vhost)
        expect(console.main.get_by_label("Doctor")).to_contain_text("no server is running")
        console.open("rpc-call", vhost=vhost, id=LOST)
        expect(console.main.get_by_label("Verdict")).to_contain_text("no consumer since")
        zones = re.findall(r"\d\d:\d\d:\d\d ?(\S{5})", console.main.inner_text())
        assert zones == ["GMT+9"] * 2


def test_the_services_that_the_map_has_no_room_for_are_listed(console, channel, vhost):
    for number in range(16):
        send(channel, "amq.topic", f"service-{number:02}", method="build")
    console.open("rpc", vhost=vhost)
    services = console.main.get_by_label("Services", exact=True)
    expect(services).to_contain_text("the busiest 14 of 17 services")
    expect(services.locator("tbody tr")).to_have_count(3)
