"""A request says where its reply is to go, and carries an id by which the reply is known."""

import pika
from broker import connect

server, client = connect(), connect()
server.queue_declare("square", exclusive=True)
replies = client.queue_declare("", exclusive=True).method.queue

request = pika.BasicProperties(reply_to=replies, correlation_id="call-1")
client.basic_publish("", "square", b"12", request)

delivery, asked, body = next(server.consume("square"))
reply = pika.BasicProperties(correlation_id=asked.correlation_id)
server.basic_publish("", asked.reply_to, b"%d" % int(body) ** 2, reply)
server.basic_ack(delivery.delivery_tag)

_, answered, body = next(client.consume(replies, auto_ack=True))
print(f"{answered.correlation_id}: {body.decode()}")
for channel in (server, client):
    channel.connection.close()
