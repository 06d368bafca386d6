"""A direct exchange sends a message to the queues that are bound with its key."""

from broker import connect, drain

SUBSCRIBERS = {"pager": ["error"], "log": ["info", "error"]}

channel = connect()
channel.exchange_declare("levels", "direct")
for queue, keys in SUBSCRIBERS.items():
    channel.queue_declare(queue, exclusive=True)
    for key in keys:
        channel.queue_bind(queue, "levels", key)

channel.basic_publish("levels", "info", b"started")
channel.basic_publish("levels", "error", b"disk failed")

for queue in SUBSCRIBERS:
    print(queue, list(drain(channel, queue)))
channel.connection.close()
