"""Runs one of oslo.messaging's tests: `worker TEST OPTIONS_JSON PORT`. Alone, lists them.

`$OSLO_DRIVER` names a driver to take the place of `rabbit`.
"""

# This import applies eventlet's patches, which must come before all else.
import oslo_messaging.tests  # isort: skip

import json
import os
import re
import sys
import unittest
from typing import Any

import amqp
import testscenarios
import testtools
from oslo_config import cfg
from oslo_messaging._drivers import amqp as amqp_driver
from oslo_messaging._drivers import impl_rabbit
from stevedore import driver

_PACKAGE = "oslo_messaging.tests.functional."
# The third, test_rabbitmq, starts a cluster of its own.
_MODULES = ("test_functional", "notify.test_logger")
_NOT_ABOUT_THE_BROKER = re.compile("MetricsTestCase|kafka")


def load_tests() -> dict[str, unittest.TestCase]:
    suite = unittest.defaultTestLoader.loadTestsFromNames([_PACKAGE + name for name in _MODULES])
    tests = testscenarios.generate_scenarios(testtools.iterate_tests(suite))
    return {
        t.id().removeprefix(_PACKAGE): t for t in tests if not _NOT_ABOUT_THE_BROKER.search(t.id())
    }


def record_declares(kind: str) -> set[str]:
    """Returns a set that gains the name of each `queue` or `exchange` that is declared."""
    names: set[str] = set()
    declare = getattr(amqp.Channel, f"{kind}_declare")

    def recording(channel: Any, *args: Any, **kwargs: Any) -> Any:
        names.add(args[0] if args else kwargs[kind])
        return declare(channel, *args, **kwargs)

    setattr(amqp.Channel, f"{kind}_declare", recording)
    return names


def stand_in_for_rabbit(substitute: str) -> None:
    """The URL must stay `rabbit://`, or some tests would skip themselves."""
    load = driver.DriverManager

    def loading(namespace: str, name: str, **options: Any) -> Any:
        return load(namespace, substitute if name == "rabbit" else name, **options)

    driver.DriverManager = loading


def run(test: unittest.TestCase, options: dict[str, Any], port: str) -> bool:
    cfg.set_defaults(impl_rabbit.rabbit_opts + amqp_driver.amqp_opts, **options)
    oslo_messaging.set_transport_defaults(control_exchange=options["processname"])
    if substitute := os.environ.get("OSLO_DRIVER"):
        stand_in_for_rabbit(substitute)
    queues, exchanges = record_declares("queue"), record_declares("exchange")
    result = unittest.TextTestRunner().run(test)
    # Some names are the same in every run, and a second try must not meet the first one's mail.
    with amqp.Connection(f"127.0.0.1:{port}") as connection:
        channel = connection.channel()
        for queue in queues:
            channel.queue_delete(queue)
        for exchange in exchanges:
            channel.exchange_delete(exchange)
    return result.wasSuccessful() and not result.skipped


if __name__ == "__main__":
    if sys.argv[1:]:
        name, options_json, port = sys.argv[1:]
        passed = run(load_tests()[name], json.loads(options_json), port)
        os._exit(0 if passed else 1)  # tests leave threads that never end
    print("\n".join(load_tests()))
