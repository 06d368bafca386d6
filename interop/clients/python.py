"""The integration tests of py-amqp, kombu and AMQPStorm, from their source packages."""

from collections.abc import Iterator
from dataclasses import dataclass

from interop.harness import install
from interop.harness.pytests import pytest_venv, run_pytest
from interop.harness.suite import Context, Result, Suite

_AMQP, _KOMBU, _AMQPSTORM = "amqp==5.4.2", "kombu==5.7.0", "amqpstorm==3.1.4"
_HELPERS = ("requests==2.34.2", "pytest-rerunfailures==16.7")
_STORM_TESTS = "amqpstorm/tests/functional"


@dataclass(frozen=True)
class Library:
    pin: str
    paths: tuple[str, ...]
    left_out: str
    """Matches the id or a fixture of each test that needs TLS, another host, or no broker."""

    def run(self, context: Context) -> Iterator[Result]:
        venv = pytest_venv("clients", _AMQP, _KOMBU, _AMQPSTORM, *_HELPERS)
        source = install.source_package(self.pin)
        broker = context.broker()
        env = {
            "INTEROP_LEFT_OUT": self.left_out,
            "INTEROP_PORTS": f"{broker.port} {broker.http_port}",
            # For py-amqp and kombu
            "RABBITMQ_HOST": "127.0.0.1",
            "RABBITMQ_5672_TCP": str(broker.port),
            # For AMQPStorm
            "AMQP_HOST": "127.0.0.1",
            "AMQP_USERNAME": "guest",
            "AMQP_PASSWORD": "guest",
            "AMQP_URI": f"{broker.amqp_url}%2F",
            "AMQP_HTTP_URL": broker.http_url,
        }
        arguments = ["-p", "interop.clients.pytest_plugin", *self.paths]
        if context.binary:
            # Tests marked as flaky race with RabbitMQ's deletion of exclusive queues. Arneb must
            # pass them at the first try.
            arguments += ["-p", "no:rerunfailures"]
        return run_pytest(context, venv, source, arguments, env)


SUITES = [
    Suite(
        "amqpstorm",
        "AMQPStorm's functional tests",
        Library(_AMQPSTORM, (_STORM_TESTS,), "ssl|management/|web_based|Select::").run,
    ),
    Suite(
        "kombu",
        "kombu's integration tests",
        Library(
            _KOMBU, ("t/integration/test_py_amqp.py",), "invalid_connection|Failover|AutoRetry"
        ).run,
    ),
    Suite(
        "management",
        "AMQPStorm's tests of the management API",
        Library(
            _AMQPSTORM,
            (f"{_STORM_TESTS}/management", f"{_STORM_TESTS}/test_web_based.py"),
            "ssl|inaccessible|invalid_url|cluster_name",
        ).run,
    ),
    Suite(
        "py-amqp",
        "py-amqp's integration tests",
        Library(_AMQP, ("t/integration/test_rmq.py",), "tls").run,
    ),
]
