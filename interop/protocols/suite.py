"""Runs real clients of STOMP, MQTT, AMQP 1.0 and streams against Arneb and RabbitMQ."""

import json
from collections.abc import Iterator
from pathlib import Path

from interop.harness.brokers import QUICK_SAMPLES
from interop.harness.pytests import pytest_venv, run_pytest
from interop.harness.suite import Context, Result, Suite
from interop.protocols.site import PLUGINS, Ports, Site

_PINS = (
    "paho-mqtt==2.2.0",
    "pika==1.5.2",
    "python-qpid-proton==0.40.0",
    "rabbitmq-amqp-python-client==1.0.1",
    "rstream==1.1.1",
    "stomp.py==9.0.0",
    "websocket-client==1.9.2",
)


def _run(context: Context) -> Iterator[Result]:
    venv, ours, theirs = pytest_venv("protocols", *_PINS), Ports(), Ports()
    plugins = [*PLUGINS, "stream_management"]
    sites = {
        "ARNEB_SITE": Site.of(context.arneb(*ours.arneb_flags()), ours),
        "RABBITMQ_SITE": Site.of(
            context.rabbitmq(f"{QUICK_SAMPLES}\n{theirs.rabbitmq_config()}", plugins), theirs
        ),
    }
    env = {name: json.dumps(vars(site)) for name, site in sites.items()}
    yield from run_pytest(context, venv, Path(__file__).parent, env=env)


SUITE = Suite(
    "protocols", "STOMP, MQTT, AMQP 1.0 and streams, and each pair", _run, needs_arneb=True
)
