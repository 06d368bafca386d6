"""Each test has a vhost of its own, and fails on any error in the page."""

import os
import uuid
from pathlib import Path

import amqp
import pytest

from interop.console.browser import Console, chromium
from interop.harness.brokers import Broker


class Running(Broker):
    def start(self):
        raise AssertionError("the suite has started it")


@pytest.fixture(scope="session")
def broker():
    return Running(Path(), int(os.environ["PORT"]), int(os.environ["HTTP_PORT"]))


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def vhost(broker):
    name = f"cell/{uuid.uuid4().hex[:8]}"
    broker.api("PUT", ("vhosts", name))
    yield name
    if name in (it["name"] for it in broker.api("GET", "vhosts")):
        broker.api("DELETE", ("vhosts", name))


@pytest.fixture
def connect(broker, vhost):
    opened = []

    def connect(user="guest", password="guest", vhost=vhost, **options):
        host = f"127.0.0.1:{broker.port}"
        opened.append(
            amqp.Connection(
                host, user, password, virtual_host=vhost, confirm_publish=True, **options
            )
        )
        opened[-1].connect()
        return opened[-1]

    yield connect
    for connection in opened:
        connection.collect()


@pytest.fixture
def channel(connect):
    return connect().channel()


def watched(browser, broker):
    context, errors = browser.new_context(), []
    page = context.new_page()
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda it: "Security Policy" in it.text and errors.append(it.text))
    return Console(page, broker.http_url), errors


@pytest.fixture
def visitor(browser, broker):
    """A browser of its own, which has not logged in."""
    console, errors = watched(browser, broker)
    yield console
    console.page.context.close()
    assert not errors


@pytest.fixture(scope="session")
def shared(browser, broker):
    console, errors = watched(browser, broker)
    console.log_in()
    return console, errors


@pytest.fixture
def console(shared, vhost):
    console, errors = shared
    errors.clear()
    console.page.goto(f"{console.url}/#/nowhere")
    console.page.reload()
    yield console
    assert not errors
