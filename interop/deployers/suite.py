"""Runs each story in a network, a mount table and a process tree of its own.

A story can therefore use the standard ports and paths, reaches nothing outside, and leaves no
process behind. `-k` chooses among the stories.
"""

import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite

_STORIES = ["kolla", "openstack_ansible", "ansible", "container", "devstack", "hooks"]
# `ansible` is there for its copy of community.rabbitmq.
_PINS = ["pika==1.3.2", "ansible==12.3.0", "requests==2.34.2"]
_STORY_SECONDS = 600
_ISOLATE = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
# The shell is process 1, and collects whatever detaches itself.
_INIT = ["sh", "-c", '"$@"; exit $?', "sh"]


def _tell(context: Context, python: Path, story: str) -> list[Result]:
    folder = context.new_folder(story)
    as_root = ["--map-root-user"] if os.getuid() else []
    inside = map(str, [python, "-m", "interop.deployers.story", story, folder, context.binary])
    finished = process.run([*_ISOLATE, *as_root, *_INIT, *inside], _STORY_SECONDS)
    report = folder / "report"
    steps = map(json.loads, report.read_text().splitlines() if report.exists() else [])
    results = [Result(f"{story}: {title}", failure) for title, failure in steps]
    if finished.code != 0:
        results.append(Result(f"{story}: (the rest of the story)", finished.output))
    return results


def _run(context: Context) -> Iterator[Result]:
    python = install.venv("deployers", *_PINS) / "python"
    # The stories mostly wait for nodes.
    with ThreadPoolExecutor(3) as pool:
        for results in pool.map(partial(_tell, context, python), filter(context.selects, _STORIES)):
            yield from results


SUITE = Suite(
    "deployers", "what deployment tools do, through RabbitMQ's commands", _run, needs_arneb=True
)
