"""Queues, exchanges, bindings and what is in them."""

import amqp
import pytest
from playwright.sync_api import expect

from interop.console.queues import bodies, drain, fill

LARGE = 1234567890123456789
HOSTILE = "<img src=x onerror=alert(1)>\"'&/?#%2F\u202e"
SHOWN = HOSTILE.replace("\u202e", "\\u{202e}")


def test_a_queue_is_created_purged_and_deleted(console, channel, vhost):
    console.open("queues", vhost=vhost)
    console.do("New queue", {"Name": "q", "Type": "quorum", "Arguments": '{"x-max-length": 9}'})
    fill(channel, "q", "a", "b", **{"x-queue-type": "quorum", "x-max-length": 9})
    expect(console.tile("Ready")).to_have_text("2")
    expect(console.main.locator("dt:text-is('Delivery limit') + dd")).to_have_text("20")
    console.do("Purge", {})
    assert channel.queue_declare("q", passive=True).message_count == 0
    console.do("Delete", {})
    with pytest.raises(amqp.NotFound):
        channel.queue_declare("q", passive=True)


def test_a_cancelled_or_refused_dialog_changes_nothing(console, channel, vhost):
    fill(channel, "q", "kept")
    console.open("queue", vhost=vhost, name="q")
    console.click("Purge")
    console.click("Cancel", console.dialog)
    console.submit("Move", {"Queue": "missing"})
    expect(console.dialog.get_by_role("alert")).to_contain_text("no queue 'missing'")
    assert bodies(channel, "q") == ["kept"]


def test_a_test_message_arrives_as_typed(console, channel, vhost):
    fill(channel, "q")
    console.open("queue", vhost=vhost, name="q")
    fields = {"Body": "é\n2", "Content type": "text/plain", "Headers": f'{{"n": {LARGE}}}'}
    console.do("Publish", fields | {"Priority": "3", "Expiration": "600000", "Reply to": "me"})
    expect(console.toasts).to_contain_text("Published to q.")
    console.click("Peek")
    expect(console.main.locator("details")).to_contain_text(f"n: {LARGE}")
    [message] = drain(channel, "q")
    assert (message.priority, message.expiration, message.reply_to) == (3, "600000", "me")
    assert (message.body, message.content_type) == ("é\n2".encode(), "text/plain")
    assert (message.headers, message.delivery_mode) == ({"n": LARGE}, 2)
    expect(console.main.get_by_label("Messages", exact=True)).to_contain_text("has changed since")


def test_a_publish_that_one_queue_refuses_says_which_got_it(console, channel, vhost):
    fill(channel, "full", "a", **{"x-max-length": 1, "x-overflow": "reject-publish"})
    fill(channel, "roomy")
    channel.queue_bind("full", "amq.fanout")
    channel.queue_bind("roomy", "amq.fanout")
    console.open("exchange", vhost=vhost, name="amq.fanout")
    console.submit("Publish", {"Body": "b"})
    expect(console.dialog).to_have_text(
        "Published to 1 of 2 queuesGot itroomyRefused it, being fullfullClose"
    )
    assert (bodies(channel, "full"), bodies(channel, "roomy")) == (["a"], [b"b"])


def test_a_new_queue_has_a_field_for_each_argument_of_its_type(console, broker, vhost):
    console.open("queues", vhost=vhost)
    console.click("New queue")
    console.fill({"Name": "q", "x-max-priority": "5", "Type": "stream"})
    expect(console.dialog.get_by_label("x-max-priority")).to_have_count(0)
    console.fill({"x-max-age": "7D", "x-message-deduplication": "true", "x-cache-ttl": "9"})
    console.confirm()
    expect(console.dialog).to_have_count(0)
    expected = {"x-max-age": "7D", "x-message-deduplication": True, "x-cache-ttl": 9}
    arguments = broker.api("GET", ("queues", vhost, "q"))["arguments"]
    assert arguments == expected | {"x-queue-type": "stream"}


def test_an_argument_that_is_wrong_or_would_be_ignored_is_explained(console, broker, vhost):
    console.open("queues", vhost=vhost)
    console.click("New queue")
    for kind, arguments, words in [
        ("stream", '{"x-max-age": "7d"}', 'such as 7D, but is the text "7d"'),
        ("stream", '{"x-max-age": 7}', "such as 7D, but is 7"),
        ("classic", '{"x-max-priority": 300}', "from 0 to 255"),
        ("quorum", '{"x-delivery-limit": "3"}', "must be a whole number"),
        ("quorum", '{"x-delivery-limit": [3]}', "but is a list"),
        ("classic", "[1]", "must be a JSON object"),
    ]:
        console.fill({"Name": "q", "Type": kind, "Arguments": arguments})
        console.confirm()
        expect(console.alert).to_contain_text(words)
    console.fill({"Arguments": '{"x-max-priorty": 3}'})
    console.confirm()
    expect(console.preview).to_contain_text("Did you mean x-max-priority?")
    assert broker.api("GET", ("queues", vhost)) == []

    console.open("exchanges", vhost=vhost)
    fields = {"Name": "e", "Arguments": '{"alternate_exchange": "other"}'}
    assert "Did you mean alternate-exchange?" in console.do_after_preview("New exchange", fields)


def test_a_peek_pages_through_and_delivers_nothing(console, channel, vhost):
    sent = [f'{{"n":{2**500 + number}}}' for number in range(7)]
    fill(channel, "q", *sent)
    console.open("queue", vhost=vhost, name="q")
    console.click("Peek")
    console.click("Later")
    expect(console.main.locator("pre")).to_have_text([f'{{ "n": {2**500 + n} }}' for n in (5, 6)])
    left = [(it.body, it.delivery_info["redelivered"]) for it in drain(channel, "q")]
    assert left == [(body, False) for body in sent]


def test_messages_move_to_a_queue_an_exchange_and_their_origin(console, channel, vhost):
    fill(channel, "dead")
    fill(channel, "other")
    channel.queue_bind("dead", "amq.fanout")
    channel.queue_bind("other", "amq.direct", "key")
    fill(channel, "work", "a", "b", "c", **{"x-dead-letter-exchange": "amq.fanout"})
    for _ in range(3):
        channel.basic_reject(channel.basic_get("work").delivery_tag, requeue=False)
    assert channel.queue_declare("dead", passive=True).message_count == 3

    console.open("queue", vhost=vhost, name="dead")
    console.do("Move", {"Queue": "other", "How many": "1"})
    exchange = {"To": "exchange", "Exchange": "amq.direct", "Routing key": "key", "How many": "1"}
    console.do("Move", exchange)
    console.do("Move", {"To": "origin"})
    assert [bodies(channel, it) for it in ("other", "work", "dead")] == [["a", "b"], ["c"], []]


def test_a_replay_names_a_queue_that_is_gone_and_can_skip_its_letters(console, channel, vhost):
    fill(channel, "dead")
    channel.queue_bind("dead", "amq.fanout")
    for queue, body in [("gone", "a"), ("work", "b"), ("gone", "c"), ("work", "d")]:
        fill(channel, queue, body, **{"x-dead-letter-exchange": "amq.fanout"})
        channel.basic_reject(channel.basic_get(queue).delivery_tag, requeue=False)
    channel.queue_delete("gone")
    console.open("queue", vhost=vhost, name="dead")
    console.submit("Move", {"To": "origin"})
    expect(console.alert).to_contain_text("the queue 'gone', in which it died, no longer exists")
    console.fill({"Skip those that cannot be moved": "yes"})
    console.confirm()
    expect(console.toasts).to_contain_text("Moved 2 messages, and skipped 2.")
    assert (bodies(channel, "work"), bodies(channel, "dead")) == (["b", "d"], ["a", "c"])


def test_an_exchange_is_created_bound_published_to_and_deleted(console, channel, vhost):
    fill(channel, "q")
    console.open("exchanges", vhost=vhost)
    console.do("New exchange", {"Name": "events", "Type": "topic"})
    console.do("Bind", {"Name": "q", "Routing key": "a.#"})
    console.do("Publish", {"Routing key": "a.b", "Body": "typed"})
    channel.basic_publish(amqp.Message(b"sent"), "events", "a.c")
    assert bodies(channel, "q") == [b"typed", b"sent"]

    console.do("Unbind", {}, console.row("a.#"))
    channel.basic_publish(amqp.Message("lost"), "events", "a.c")
    assert bodies(channel, "q") == []
    console.do("Delete", {})
    with pytest.raises(amqp.NotFound):
        channel.exchange_declare("events", "topic", passive=True)


def test_a_queue_is_found_in_its_vhost_and_bound_by_headers(console, channel, vhost):
    fill(channel, "q")
    console.page.get_by_label("Show virtual host").select_option(vhost)
    console.main.get_by_role("link", name="q", exact=True).click()
    console.do("Bind", {"From exchange": "amq.headers", "Arguments": '{"n": 1}'})
    for number in (1, 2):
        message = amqp.Message(str(number), application_headers={"n": number})
        channel.basic_publish(message, "amq.headers")
    assert bodies(channel, "q") == ["1"]
    console.do("Unbind", {})
    channel.basic_publish(amqp.Message("1", application_headers={"n": 1}), "amq.headers")
    assert bodies(channel, "q") == []


def test_charts_and_figures_follow_the_traffic(console, channel, vhost):
    fill(channel, "q")
    console.open("overview")
    fill(channel, "q", *"abc")
    depths = console.main.get_by_role("region", name="Queued messages")
    expect(depths.locator(".legend b").first).to_have_text("3")
    expect(depths.locator("path.line")).to_have_count(2)
    expect(console.main.locator("tbody tr")).to_contain_text("none3")


def test_ten_thousand_queues_are_searched_sorted_and_paged(console, broker, channel, vhost):
    queues = [{"name": f"q{number:05}"} for number in range(10_000)]
    broker.api("POST", ("definitions", vhost), {"queues": queues})
    fill(channel, "q07777", "a")
    console.open("queues", vhost=vhost)
    names = console.main.locator("tbody a")
    expect(names).to_have_count(50)
    console.click("Next")
    expect(names.first).to_have_text("q00050")
    console.click("Ready")
    expect(names.first).to_have_text("q07777")
    console.main.get_by_role("searchbox").press_sequentially("Q0123")
    expect(names).to_have_text([f"q0123{digit}" for digit in range(10)])


def test_names_and_bodies_stay_text(console, connect, vhost):
    channel = connect(client_properties={"connection_name": HOSTILE}).channel()
    fill(channel, HOSTILE, HOSTILE, **{HOSTILE: HOSTILE})
    channel.queue_bind(HOSTILE, "amq.topic", HOSTILE)
    for page in ("connections", "routing", "queues"):
        console.open(page, vhost=vhost)
        expect(console.main).to_contain_text(SHOWN)
        expect(console.main.locator("img")).to_have_count(0)
    console.main.get_by_role("link", name=SHOWN).click()
    console.click("Peek")
    expect(console.main.locator("pre")).to_have_text(SHOWN)
    expect(console.main.locator("img")).to_have_count(0)
    console.do("Purge", {})
    assert bodies(channel, HOSTILE) == []


def test_a_name_of_dots_is_not_taken_for_another(console, channel, vhost):
    fill(channel, ".")
    console.open("queues", vhost=vhost)
    console.main.get_by_role("link", name=".", exact=True).click()
    expect(console.main.get_by_role("alert")).to_contain_text("cannot address")
