"""Runs Celery workers on classic and on quorum queues."""

from collections.abc import Iterator
from pathlib import Path

from interop.harness.pytests import pytest_venv, run_pytest
from interop.harness.suite import Context, Result, Suite

# The last kombu that sets a prefetch for the whole channel only if the product is RabbitMQ.
_PINS = ("celery==5.6.3", "kombu==5.6.2")


def _run(context: Context) -> Iterator[Result]:
    venv, broker = pytest_venv("celery", *_PINS), context.broker()
    yield from run_pytest(context, venv, Path(__file__).parent, env={"AMQP_URL": broker.amqp_url})


SUITE = Suite("celery", "Celery's workers: results, retries and tasks that are due later", _run)
