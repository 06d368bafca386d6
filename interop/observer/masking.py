"""A peek hides what oslo.utils hides: each of its keys, in each of its forms."""

import json
from collections.abc import Iterator

from interop.harness import process
from interop.harness.brokers import Broker
from interop.harness.suite import Context, Result, Suite, check
from interop.oslo.suite import oslo_python

_SECRET = "hunter2"


def _peek_at_samples(broker: Broker) -> None:
    printed = process.run([oslo_python(), "-m", "interop.observer.secret_samples", _SECRET], 60)
    assert printed.code == 0, printed.output
    bodies = json.loads(printed.output)
    broker.api("PUT", "queues/%2F/samples", {})
    for body in bodies:
        message = {"routing_key": "samples", "payload": body, "payload_encoding": "string"}
        broker.api("POST", "exchanges/%2F/amq.default/publish", message | {"properties": {}})
    peeked = broker.api("GET", f"queues/%2F/samples/peek?count={len(bodies)}")
    for body, message in zip(bodies, peeked, strict=True):
        # A list under a secret's key is masked whole.
        expected = body.replace(f'[\\"{_SECRET}\\"]', f'\\"{_SECRET}\\"').replace(_SECRET, "***")
        assert message["payload"] == expected, message["payload"]


def _run(context: Context) -> Iterator[Result]:
    test = "a peek hides what oslo.utils hides"
    if context.selects(test):
        yield check(test, lambda: _peek_at_samples(context.arneb()))


SUITE = Suite("masking", "a peek hides the secrets that oslo.utils does", _run, needs_arneb=True)
