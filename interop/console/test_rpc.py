"""The observer's pages. Requests and replies are written by hand, in oslo.messaging's format."""

import json

import amqp
from playwright.sync_api import expect

LOST, ANSWERED = "1" * 32, "2" * 32
HOSTILE = "<img src=x onerror=alert(1)>"


def send(channel, exchange, key, **payload):
    payload |= {"_context_request_id": "req-7", "_context_auth_token": "gAAAAsecret"}
    body = json.dumps({"oslo.version": "2.0", "oslo.message": json.dumps(payload)})
    message = amqp.Message(body, content_type="application/json", expiration="600000")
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
    expect(console.main.get_by_label("Doctor")).to_contain_text("no server is running")
    expect(console.main.get_by_label("Which service calls which")).to_contain_text("1 failed")
    console.main.get_by_label("Recent failures").get_by_role("link", name=HOSTILE).click()
    expect(console.main.get_by_label("Verdict")).to_contain_text("No queue is bound to 'nowhere'")
    console.main.get_by_role("link", name="req-7").click()
    diagram = console.main.get_by_label("Sequence diagram")
    expect(diagram.locator(".hop title")).to_have_text(["reboot", "answered", HOSTILE, "build"])

    console.main.get_by_role("textbox").fill(f"[req-7] Timed out: message ID {ANSWERED}")
    console.click("Explain")
    expect(console.main.get_by_label("Verdict")).to_contain_text("answered")
    console.open("rpc-method", vhost=vhost, topic="compute", name="reboot")
    expect(console.main.get_by_role("img", name="Latency in milliseconds")).to_be_visible()

    console.open("queue", vhost=vhost, name="compute")
    console.click("Peek")
    expect(console.main.locator("pre")).to_contain_text('auth_token\\": \\"***')
