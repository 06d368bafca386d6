"""With RabbitMQ's own client where that can do it, and otherwise with Qpid Proton."""

from urllib.parse import unquote

import proton
import pytest
import rabbitmq_amqp_python_client as official
from proton.utils import LinkDetached
from rabbitmq_amqp_python_client import Message, MessageProperties, StreamFilterOptions, symbol

from interop.protocols.clients import HOST, SECONDS, amqp091, amqp10


@pytest.fixture
def connection(site):
    environment = official.Environment(f"amqp://guest:guest@{HOST}:{site.amqp}/")
    (connection := environment.connection()).dial()
    yield connection
    environment.close()


class Done(Exception):
    pass


def consume(connection, queue, count, settle=None, before=None, **options):
    """Returns so many messages. By default each is accepted."""
    arrived = []

    class Handler(official.AMQPMessagingHandler):
        def on_amqp_message(self, event):
            arrived.append(event.message)
            (settle or type(self.delivery_context).accept)(self.delivery_context, event)
            if len(arrived) == count:
                raise Done

    consumer = connection.consumer(queue and f"/queues/{queue}", Handler(), **options)
    with pytest.raises(Done):
        if before:
            before(consumer)
        consumer.run()
    consumer.close()
    return arrived


def assert_released(publisher):
    with pytest.raises(Exception, match=f"^{proton.Delivery.RELEASED.value}$"):
        publisher.publish(Message(body=b"m"))


def outcome_of(sender, **fields):
    return sender.send(proton.Message(body="m", **fields), error_states=[]).remote_state


def bodies(messages):
    return [bytes(message.body) for message in messages]


@pytest.mark.parametrize("kind", ["ClassicQueue", "QuorumQueue", "Stream"])
def test_management_declares_binds_purges_and_deletes(connection, name, kind):
    management, queue = connection.management(), f"{name} /%"
    management.declare_exchange(official.ExchangeSpecification(name))
    management.declare_queue(getattr(official, f"{kind}Specification")(queue))
    binding = official.ExchangeToQueueBindingSpecification(name, queue, "k /%")
    management.bind(binding)
    publisher = connection.publisher(official.AddressHelper.exchange_address(name, "k /%"))
    assert publisher.publish(Message(body=b"m")).remote_state == official.OutcomeState.ACCEPTED
    info = management.queue_info(queue)
    assert (info.name, info.is_durable) == (queue, True)
    assert info.queue_type.value == kind.removesuffix("Queue").lower()
    if kind != "Stream":
        assert (info.message_count, management.purge_queue(queue)) == (1, 1)
    management.unbind(binding)
    assert_released(publisher)
    publisher.close()
    management.delete_queue(queue)
    management.delete_exchange(name)
    with pytest.raises(official.ValidationCodeException, match="404"):
        management.queue_info(queue)


def test_management_refuses_other_arguments_and_binds_exchanges(connection, name):
    management = connection.management()
    management.declare_queue(official.ClassicQueueSpecification(name, max_len=5))
    assert management.queue_info(name).arguments["x-max-length"] == 5
    with pytest.raises(official.ValidationCodeException, match="PreconditionFailed"):
        management.declare_queue(official.ClassicQueueSpecification(name, max_len=6))
    management.declare_exchange(official.ExchangeSpecification(name))
    management.bind(official.ExchangeToQueueBindingSpecification(name, name, name))
    binding = management.bind(
        official.ExchangeToExchangeBindingSpecification("amq.direct", name, name)
    )
    publisher = connection.publisher(f"/exchanges/amq.direct/{name}")
    assert publisher.publish(Message(body=b"m")).remote_state == official.OutcomeState.ACCEPTED
    # The client's path for it says that the destination is a queue.
    management.unbind(binding.replace("dstq=", "dste="))
    assert_released(publisher)


def test_a_link_without_a_target_sends_where_each_message_says(stack, site, name):
    amqp091(stack, site).queue_declare(name, durable=True)
    connection = amqp10(stack, site)
    sender = connection.create_sender(None)
    assert outcome_of(sender, address=f"/queues/{name}") == proton.Delivery.ACCEPTED
    assert outcome_of(sender, address="/exchanges/amq.direct/none") == proton.Delivery.RELEASED
    assert outcome_of(sender, address=f"/exchanges/{name}") == proton.Delivery.REJECTED
    assert connection.create_receiver(f"/queues/{name}").receive(SECONDS).body == "m"


@pytest.mark.parametrize(
    ("target", "source"),
    [
        ("/queue/{}", "/amq/queue/{}"),
        ("{}", "{}"),
        ("/topic/{}", "/topic/{}"),
        ("/exchange/amq.direct/{}", "/exchange/amq.direct/{}"),
        ("/exchanges/amq.topic/{}", "/topic/{}"),
    ],
)
def test_the_older_addresses(stack, site, name, target, source):
    connection = amqp10(stack, site)
    sender = connection.create_sender(target.format(name))
    receiver = connection.create_receiver(source.format(name))
    sender.send(proton.Message(body="m"))
    assert receiver.receive(SECONDS).body == "m"


@pytest.mark.parametrize("address", ["/queues/none", "/exchanges/none"])
def test_a_link_to_what_is_missing_is_refused(stack, site, address):
    with pytest.raises(LinkDetached, match="amqp:not-found"):
        amqp10(stack, site).create_sender(address).send(proton.Message(body="m"))


def test_a_missing_vhost_fails_the_connect(site):
    with pytest.raises(official.qpid.proton.ConnectionException):
        official.Connection(
            f"amqp://guest:guest@{HOST}:{site.amqp}/missing",
            recovery_configuration=official.RecoveryConfiguration(False),
        ).dial()


def test_a_full_queue_rejects(stack, site, name):
    limits = {"x-max-length": 1, "x-overflow": "reject-publish"}
    amqp091(stack, site).queue_declare(name, durable=True, arguments=limits)
    sender = amqp10(stack, site).create_sender(f"/queues/{name}")
    assert outcome_of(sender) == proton.Delivery.ACCEPTED
    assert outcome_of(sender) == proton.Delivery.REJECTED


def test_credit_limits_deliveries_and_a_drain_uses_it_up(stack, site, name):
    channel = amqp091(stack, site)
    channel.queue_declare(name, durable=True)
    for _ in range(3):
        channel.basic_publish("", name, b"m")
    connection = amqp10(stack, site)
    receiver = connection.create_receiver(f"/queues/{name}", credit=0)
    receiver.link.flow(2)
    connection.wait(lambda: receiver.fetcher.has_message == 2)
    assert channel.queue_declare(name, passive=True).method.message_count == 1
    receiver.link.drain(10)
    connection.wait(lambda: not receiver.link.draining())
    assert (receiver.fetcher.has_message, receiver.link.credit) == (3, 0)


def test_a_large_message_passes_untouched_in_many_frames(stack, site, name):
    amqp091(stack, site).queue_declare(name, durable=True)
    connection, body = amqp10(stack, site), [bytes(range(256)) * 8000, {"k": 1.5}]
    connection.create_sender(f"/queues/{name}").send(proton.Message(body=body))
    # Proton's bytes are views into the message, which has to outlive them.
    message = connection.create_receiver(f"/queues/{name}").receive(SECONDS)
    assert [bytes(message.body[0]), message.body[1]] == body


def test_each_outcome(connection, name):
    management, dead = connection.management(), f"{name}-dead"
    management.declare_queue(official.QuorumQueueSpecification(dead))
    management.bind(official.ExchangeToQueueBindingSpecification("amq.direct", dead, name))
    management.declare_queue(
        official.QuorumQueueSpecification(name, dead_letter_exchange="amq.direct")
    )
    connection.publisher(f"/queues/{name}").publish(Message(body=b"m"))
    steps = iter(
        [
            lambda context, event: context.requeue(event),
            lambda context, event: context.requeue_with_annotations(
                event, {symbol("x-opt-a"): "1"}
            ),
            lambda context, event: context.discard_with_annotations(
                event, {symbol("x-opt-b"): "2"}
            ),
        ]
    )
    first, released, modified = consume(connection, name, 3, lambda *both: next(steps)(*both))
    assert (first.first_acquirer, released.first_acquirer) == (True, False)
    assert modified.annotations["x-opt-a"] == "1"
    [letter] = consume(connection, dead, 1)
    assert letter.annotations["x-opt-b"] == "2"
    assert letter.annotations["x-first-death-reason"] == "rejected"
    assert letter.annotations["x-opt-deaths"].elements[0]["queue"] == name


def test_direct_reply_to_gets_answers_in_both_versions(stack, site, connection):
    def answer(consumer):
        # A round trip, after which the link has its credit. A reply without that is dropped.
        connection.publisher().close()
        queue = consumer.address.removeprefix("/queues/")
        amqp091(stack, site).basic_publish("", unquote(queue), b"0-9-1")
        amqp10(stack, site).create_sender(consumer.address).send(
            proton.Message(body=b"1.0", inferred=True)
        )

    options = official.ConsumerOptions(official.ConsumerSettleStrategy.DirectReplyTo)
    replies = consume(connection, None, 2, lambda *_: None, answer, consumer_options=options)
    assert sorted(bodies(replies)) == [b"0-9-1", b"1.0"]


@pytest.mark.parametrize(
    ("start", "wanted", "numbers"),
    [
        (4, {}, [4, 5]),
        (0, {"values": ["odd"]}, [1, 3, 5]),
        (0, {"message_properties": MessageProperties(subject="s2")}, [2]),
        (0, {"message_properties": MessageProperties(subject="&s:5")}, [5]),
        (0, {"application_properties": {"colour": "&p:gr"}}, [1, 2, 4, 5]),
        (0, {"sql": "n > 1 AND colour LIKE 'gre_n' OR properties.subject IN ('s0')"}, [0, 4]),
        (0, {"sql": "(n + 1) % 3 = 0 AND missing IS NULL AND NOT colour = 'red'"}, [2, 5]),
    ],
)
def test_a_streams_filters(connection, name, start, wanted, numbers):
    connection.management().declare_queue(official.StreamSpecification(name))
    publisher = connection.publisher(f"/queues/{name}")
    # One at a time, since RabbitMQ matches a filter value against a whole chunk.
    for n, colour in enumerate(["red", "green", "grey"] * 2):
        message = Message(
            body=b"%d" % n, subject=f"s{n}", application_properties={"n": n, "colour": colour}
        )
        message.annotations = {symbol("x-stream-filter-value"): "odd" if n % 2 else "even"}
        publisher.publish(message)
    options = official.StreamConsumerOptions(
        start, StreamFilterOptions(**wanted) if wanted else None
    )
    arrived = consume(connection, name, len(numbers), consumer_options=options)
    assert [int(body) for body in bodies(arrived)] == numbers
