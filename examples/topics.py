"""In a topic exchange's pattern, `*` stands for one word and `#` for any number."""

from broker import connect, drain

PATTERNS = {"volumes": "volume.#", "endings": "*.*.end"}

channel = connect()
channel.exchange_declare("events", "topic")
for queue, pattern in PATTERNS.items():
    channel.queue_declare(queue, exclusive=True)
    channel.queue_bind(queue, "events", pattern)

for event in ("volume.create.start", "volume.create.end", "server.delete.end"):
    channel.basic_publish("events", event, event.encode())

for queue in PATTERNS:
    print(queue, list(drain(channel, queue)))
channel.connection.close()
