"""A Celery application. As a program, a worker for the queue `NAME` of the type `TYPE`."""

import os
import sys

from celery import Celery, Task
from kombu import Exchange, Queue

PREFETCH = 2


def application(name: str, queue_type: str) -> Celery:
    app = Celery(name, broker=os.environ["AMQP_URL"], backend="rpc://")
    # On quorum queues Celery leaves delays to the broker, which takes a topic exchange.
    exchange = Exchange(name, "topic")
    app.conf.update(
        task_queues=[Queue(name, exchange, name, queue_arguments={"x-queue-type": queue_type})],
        task_default_queue=name,
        control_exchange=name,
        broker_transport_options={"confirm_publish": True},
        worker_prefetch_multiplier=PREFETCH,
    )

    @app.task(name="add", shared=False)
    def add(a: int, b: int) -> int:
        return a + b

    @app.task(name="stumble", bind=True, shared=False)
    def stumble(task: Task) -> int:
        retries: int = task.request.retries
        if retries == 0:
            raise task.retry(countdown=1)
        return retries

    return app


if __name__ == "__main__":
    options = ["--pool=threads", "--concurrency=1", "--without-mingle", "--loglevel=info"]
    application(*sys.argv[1:]).worker_main(["worker", *options])
