"""Runs each verb through rabbitmqctl and through `arneb ctl`. `-k` chooses among the stories."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from interop.ctl import names
from interop.ctl.stories import STORIES, Pair
from interop.ctl.tool import Tool
from interop.harness.brokers import QUICK_SAMPLES, Arneb
from interop.harness.install import RELEASE_BINARY
from interop.harness.suite import Context, Result, Suite

_SAMPLE_LAG_SECONDS = 8
# Each call starts an Erlang VM, whose idle schedulers would spin on a busy machine.
_LEAN_ERLANG = {"RABBITMQ_CTL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none"}


def _run(context: Context) -> Iterator[Result]:
    reference = context.rabbitmq()
    broker = context.arneb() if context.binary else context.rabbitmq(QUICK_SAMPLES)
    # With RabbitMQ in the broker's place, the client is still Arneb's.
    binary = context.binary or Path(os.environ.get("ARNEB", RELEASE_BINARY))
    theirs = Tool(reference, ["rabbitmqctl"], reference.environment() | _LEAN_ERLANG)
    ours = Tool(broker, [binary.resolve(), "ctl"], {"ARNEB_API": broker.http_url})
    pair = Pair(theirs, ours, 0 if context.binary else _SAMPLE_LAG_SECONDS)
    for tool in pair:
        context.cleanup.callback(tool.disconnect)
    stories = [(story, pair) for story in STORIES]
    if isinstance(broker, Arneb):
        # Each line begins with its command, which `env` finds on the PATH.
        named = Pair(replace(theirs, command=["env"]), _under_rabbitmqs_names(context, broker), 0)
        stories += [(story, named) for story in names.STORIES]
    for story, tools in stories:
        if context.selects(story.__name__):
            for result in story(tools):
                yield replace(result, test=f"{story.__name__}: {result.test}")


def _under_rabbitmqs_names(context: Context, broker: Arneb) -> Tool:
    folder = context.new_folder("names")
    for name in names.COMMANDS:
        (folder / name).symlink_to(broker.binary)
    env = {
        "PATH": f"{folder}:{os.environ['PATH']}",
        "HOME": str(folder),
        "SYS_PREFIX": str(folder),
        "ARNEB_DATA_DIR": str(broker.data_dir),
    }
    return Tool(broker, ["env"], env)


# Each call of rabbitmqctl starts an Erlang VM.
SUITE = Suite("ctl", "the verbs of `arneb ctl`, compared with RabbitMQ's commands", _run, slow=True)
