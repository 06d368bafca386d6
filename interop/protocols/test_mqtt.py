from queue import Queue

import pytest
from paho.mqtt import client as paho
from paho.mqtt.subscribeoptions import SubscribeOptions

from interop.protocols.clients import SECONDS, Mqtt, mqtt_properties

NUMBERS = [b"%d" % number for number in range(60)]


def test_a_session_keeps_its_subscription_and_what_was_not_acknowledged(stack, site, name):
    publisher, first = Mqtt(stack, site), Mqtt(stack, site, name, manual_ack=True)
    first.subscribe(f"{name}/+")
    publisher.publish(f"{name}/a", b"unacknowledged")
    first.receive()
    first.cut()
    publisher.publish(f"{name}/b", b"meanwhile")
    second = Mqtt(stack, site, name)
    assert second.has_resumed
    assert sorted(second.payloads(2)) == [b"meanwhile", b"unacknowledged"]


def test_a_second_client_of_one_id_takes_the_first_ones_place(stack, site, name):
    first = Mqtt(stack, site, name)
    first.subscribe(name)
    second = Mqtt(stack, site, name)
    first.answer()
    Mqtt(stack, site).publish(name, b"m")
    assert second.payloads(1) == [b"m"]


@pytest.mark.parametrize("delay", [0, 1])
def test_a_will_is_published_after_a_cut_and_not_after_a_disconnect(stack, site, name, delay):
    def with_will(text):
        properties = mqtt_properties("WILLMESSAGE", WillDelayInterval=delay)
        return Mqtt(
            stack, site, name + text, lambda it: it.will_set(name, text, 1, False, properties)
        )

    watcher = Mqtt(stack, site)
    watcher.subscribe(name)
    with_will("polite").close()
    with_will("cut").cut()
    assert watcher.payloads(1) == [b"cut"]


def test_subscription_ids_no_local_and_topic_aliases(stack, site, name):
    client, other = Mqtt(stack, site), Mqtt(stack, site)
    seven = mqtt_properties("SUBSCRIBE", SubscriptionIdentifier=7)
    client.subscribe(name, options=SubscribeOptions(1, noLocal=True), properties=seven)
    client.publish(name, b"own")
    for topic in name, "":
        other.publish(topic, b"other", properties=mqtt_properties("PUBLISH", TopicAlias=1))
    for message in client.receive(), client.receive():
        assert (message.topic, message.payload) == (name, b"other")
        assert message.properties.SubscriptionIdentifier == [7]


def test_a_retained_message_is_replaced_and_cleared(stack, site, name):
    publisher = Mqtt(stack, site)
    for topic, payload in ("gone", b"m"), ("gone", b""), ("kept", b"old"), ("kept", b"new"):
        publisher.publish(f"{name}/{topic}", payload, retain=True)
    # RabbitMQ stores them apart from the acknowledgement, but before it reads for a later client.
    client = Mqtt(stack, site)
    client.subscribe(f"{name}/gone")
    client.subscribe(f"{name}/kept")
    message = client.receive()
    assert (message.payload, message.retain) == (b"new", True)


# RabbitMQ has none of the rest.


def test_retained_messages_match_wildcards(stack, arneb, name):
    publisher, client = Mqtt(stack, arneb), Mqtt(stack, arneb)
    for topic in "a/x", "b/x", "a/y", "a/x/z":
        publisher.publish(f"{name}/{topic}", topic.encode(), retain=True)
    client.subscribe(f"{name}/+/x")
    assert sorted(client.payloads(2)) == [b"a/x", b"b/x"]
    client.subscribe(f"{name}/a/#")
    assert sorted(client.payloads(3)) == [b"a/x", b"a/x/z", b"a/y"]


@pytest.mark.parametrize("version", [paho.MQTTv311, paho.MQTTv5])
@pytest.mark.parametrize("transport", ["tcp", "websockets"])
def test_qos_2_is_granted_and_each_message_has_the_lower_qos(
    stack, arneb, name, version, transport
):
    client = Mqtt(stack, arneb, protocol=version, transport=transport)
    assert client.subscribe(name, 2).value == 2
    for qos in 2, 1, 0:
        client.publish(name, b"m", qos)
        assert client.receive().qos == qos


def test_qos_2_arrives_once_across_cuts_of_the_subscriber(stack, arneb, name):
    publisher, arrived = Mqtt(stack, arneb), []
    subscriber = Mqtt(stack, arneb, name, reconnect_on_failure=True)
    subscriber.client.reconnect_delay_set(0, 0)
    subscriber.subscribe(name, 2)
    for start in range(0, len(NUMBERS), 20):
        for payload in NUMBERS[start : start + 20]:
            publisher.client.publish(name, payload, 2)
        arrived += subscriber.payloads(5)
        subscriber.cut()
        assert subscriber.answer()[0].session_present
        arrived += subscriber.payloads(15)
    publisher.publish(name, b"last", 2)
    assert arrived + subscriber.payloads(1) == [*NUMBERS, b"last"]


def test_a_shared_subscription_gives_each_message_to_one_member(stack, arneb, name):
    members, arrived = [Mqtt(stack, arneb), Mqtt(stack, arneb)], Queue()
    for member in members:
        member.client.on_message = lambda client, _, message: arrived.put((client, message.payload))
        member.subscribe(f"$share/group/{name}/#")
    publisher = Mqtt(stack, arneb)
    for payload in NUMBERS:
        publisher.publish(f"{name}/a", payload)
    receivers, payloads = zip(*(arrived.get(timeout=SECONDS) for _ in NUMBERS), strict=True)
    assert (len(set(receivers)), sorted(payloads)) == (2, sorted(NUMBERS))
