"""The shop takes orders while the stock service is down, and none is lost."""

from broker import PERSISTENT, connect

shop = connect()
shop.queue_declare("orders", durable=True)
for order in ("order 1", "order 2"):
    # When this returns, the order is on the broker's disk.
    shop.basic_publish("", "orders", order.encode(), PERSISTENT)
    print(f"shop: thank you for {order}")
waiting_count = shop.queue_declare("orders", passive=True).method.message_count
shop.connection.close()

print(f"stock: back up, and {waiting_count} orders wait")
stock = connect()
for _ in range(waiting_count):
    delivery, _, body = next(stock.consume("orders"))
    print(f"stock: reserved for {body.decode()}")
    # Only now, so that a crash during the work leaves the order in the queue.
    stock.basic_ack(delivery.delivery_tag)
stock.connection.close()
