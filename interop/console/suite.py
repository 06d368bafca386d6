"""Does each of the console's actions in a browser, and checks its effect over AMQP."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from interop.harness.install import SetupError
from interop.harness.pytests import pytest_venv, run_pytest
from interop.harness.suite import Context, Result, Suite


def browser_venv() -> Path:
    """Playwright drives the system's Chromium, and downloads none."""
    if not shutil.which("chromium"):
        raise SetupError("chromium is not installed; interop/README.md lists what is needed")
    return pytest_venv("console", "playwright==1.65.2", "amqp==5.4.2")


def _run(context: Context) -> Iterator[Result]:
    venv, broker = browser_venv(), context.arneb()
    env = {
        "PORT": str(broker.port),
        "HTTP_PORT": str(broker.http_port),
        "ARNEB": str(broker.binary),
    }
    yield from run_pytest(context, venv, Path(__file__).parent, env=env)


SUITE = Suite("console", "each action of the web console, in Chromium", _run, needs_arneb=True)
