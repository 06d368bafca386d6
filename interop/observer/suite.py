"""Plays the stories in each mode at once, each in a vhost of its own."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from interop.harness.brokers import Arneb
from interop.harness.suite import Context, Result, Suite, check
from interop.observer.questions import Operator
from interop.observer.stories import Stories
from interop.rpc.peers import MODES, Cloud


def _play(context: Context, broker: Arneb, mode: str) -> list[Result]:
    broker.api("PUT", ("vhosts", mode))
    cloud = Cloud(context, broker.transport_url + mode, MODES[mode], "nova", context.cleanup)
    results = []
    for story in Stories(cloud, mode, Operator(broker, mode)).all():
        results.append(check(f"{mode} {story.__name__.removeprefix('test_')}", story))
        if results[-1].failure:
            break
    return results


def _run(context: Context) -> Iterator[Result]:
    # Each story builds on the one before, so -k selects only among the modes.
    modes = [mode for mode in MODES if context.selects(mode)]
    with ThreadPoolExecutor() as pool:
        for results in pool.map(partial(_play, context, context.arneb()), modes):
            yield from results


SUITE = Suite("observer", "every verdict and finding, with oslo.messaging", _run, needs_arneb=True)
