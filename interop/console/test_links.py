"""The page of shovels and federation links."""

from urllib.parse import quote

import amqp
from playwright.sync_api import expect


def test_a_shovel_shows_its_work_and_can_be_restarted_and_deleted(console, broker, vhost, channel):
    channel.queue_declare("in", durable=True, auto_delete=False)
    channel.basic_publish(amqp.Message("m"), routing_key="in")
    here = f"amqp:///{quote(vhost, '')}"
    shovel = {"src-uri": here, "src-queue": "in", "dest-uri": here, "dest-queue": "out"}
    broker.api("PUT", ("parameters", "shovel", vhost, "<b>mover"), {"value": shovel})
    console.open("links", vhost=vhost)
    row = console.row("<b>mover")
    expect(row).to_contain_text("running")
    expect(row.get_by_role("cell").nth(4)).to_have_text("1")
    console.do("Restart", {}, row)
    console.do("Delete", {}, row)
    expect(row).to_have_count(0)
    assert broker.api("GET", ("parameters", "shovel", vhost)) == []


def test_a_failing_link_shows_why_and_not_its_password(console, broker, vhost, channel):
    channel.exchange_declare("x", "topic", durable=True, auto_delete=False)
    upstream = {"uri": f"amqp://nobody:hunter2@127.0.0.1:{broker.port}"}
    broker.api("PUT", ("parameters", "federation-upstream", vhost, "far"), {"value": upstream})
    policy = {"pattern": "^x$", "definition": {"federation-upstream": "far"}}
    broker.api("PUT", ("policies", vhost, "federate"), policy)
    console.open("links", vhost=vhost)
    expect(console.row("far")).to_contain_text("ACCESS_REFUSED")
    expect(console.main).not_to_contain_text("hunter2")
    console.do("Restart", {}, console.row("far"))
