"""A length limit turns a rush away at once, in place of leaving it to wait."""

from broker import PERSISTENT, connect, drain
from pika.exceptions import NackError

channel = connect()
limit = {"x-max-length": 3, "x-overflow": "reject-publish"}
channel.queue_declare("sale", durable=True, arguments=limit)

for buyer in range(1, 6):
    try:
        channel.basic_publish("", "sale", f"buyer {buyer}".encode(), PERSISTENT)
    except NackError:
        print(f"buyer {buyer}: sorry, try again later")

print("served:", list(drain(channel, "sale")))
channel.connection.close()
