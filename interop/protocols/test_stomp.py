from interop.protocols.clients import Stomp, amqp091


def test_a_transaction_sends_at_its_commit_and_nothing_if_it_is_aborted(stack, site, name):
    client, queue = Stomp(stack, site), f"/queue/{name}"
    client.call("subscribe", queue, "0")
    for transaction in "aborted", "committed":
        client.call("begin", transaction)
        client.connection.send(queue, transaction, transaction=transaction)
    client.call("send", queue, "plain")
    client.call("abort", "aborted")
    client.call("commit", "committed")
    client.call("send", queue, "last")
    assert [client.receive().body for _ in range(3)] == [b"plain", b"committed", b"last"]


def test_a_nack_requeues_or_dead_letters(stack, site, name):
    client = Stomp(stack, site)
    client.call("subscribe", f"/topic/{name}.dead", "dead")
    headers = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": f"{name}.dead"}
    client.call("subscribe", f"/queue/{name}", "0", "client-individual", headers=headers)
    client.call("send", f"/amq/queue/{name}", "m")
    client.call("nack", client.receive().headers["ack"])
    again = client.receive()
    assert again.headers["redelivered"] == "true"
    client.call("nack", again.headers["ack"], requeue="false")
    assert client.receive().headers["subscription"] == "dead"


def test_a_durable_subscription_keeps_what_comes_while_it_is_away(stack, site, name):
    topic, headers = f"/topic/{name}", {"durable": "true", "auto-delete": "false"}
    client = Stomp(stack, site)
    client.call("subscribe", topic, "mine", headers=headers)
    client.call("unsubscribe", "mine")
    client.call("send", topic, "kept")
    later = Stomp(stack, site)
    later.call("subscribe", topic, "mine", headers=headers)
    assert later.receive().body == b"kept"


def test_a_temporary_queue_gets_the_reply_of_an_amqp_server(stack, site, name):
    server, client = amqp091(stack, site), Stomp(stack, site)
    server.queue_declare(name, durable=True)
    client.call("send", f"/amq/queue/{name}", "ask", headers={"reply-to": "/temp-queue/mine"})
    _, properties, _ = next(server.consume(name, auto_ack=True))
    server.basic_publish("", properties.reply_to, b"answer")
    reply = client.receive()
    assert (reply.body, reply.headers["subscription"]) == (b"answer", "/temp-queue/mine")
