"""Every subscriber gets every message."""

from broker import connect, drain

channel = connect()
channel.exchange_declare("news", "fanout")
for subscriber in ("screen", "archive"):
    channel.queue_declare(subscriber, exclusive=True)
    channel.queue_bind(subscriber, "news")

channel.basic_publish("news", "", b"maintenance at noon")

for subscriber in ("screen", "archive"):
    print(subscriber, list(drain(channel, subscriber)))
channel.connection.close()
