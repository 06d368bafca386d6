"""Runs each command of the tutorial, and compares its output with what the page shows."""

import re
from collections.abc import Iterator

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite


def _run(context: Context) -> Iterator[Result]:
    python, broker = install.venv("pika", "pika==1.3.2") / "python", context.broker()
    page = (install.REPOSITORY / "docs/tutorial.md").read_text()
    for path, shown in re.findall(r"^\$ python (\S+)\n(.*?)```", page, re.MULTILINE | re.DOTALL):
        if context.selects(path):
            env = {"AMQP_URL": broker.amqp_url}
            finished = process.run([python, "-B", path], 60, env, install.REPOSITORY)
            is_as_shown = finished == process.Finished(0, shown)
            yield Result(
                path, None if is_as_shown else f"expected:\n{shown}got:\n{finished.output}"
            )


SUITE = Suite("tutorial", "the tutorial's programs, with pika", _run)
