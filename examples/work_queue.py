"""Each task goes to one worker, and a task that a worker drops goes to another."""

from broker import PERSISTENT, connect

boss, careless, steady = connect(), connect(), connect()
boss.queue_declare("tasks", durable=True)
for task in ("resize", "snapshot", "migrate"):
    boss.basic_publish("", "tasks", task.encode(), PERSISTENT)

careless.basic_qos(prefetch_count=1)
_, _, body = next(careless.consume("tasks"))
print(f"careless takes {body.decode()}, and dies")
careless.connection.close()

steady.basic_qos(prefetch_count=1)
for delivery, _, body in steady.consume("tasks"):
    print(f"steady does {body.decode()}" + " (redelivered)" * delivery.redelivered)
    steady.basic_ack(delivery.delivery_tag)
    if body == b"migrate":
        break
steady.connection.close()
