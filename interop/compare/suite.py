"""Plays each script to both brokers, and finds where their transcripts part."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import zip_longest

from interop.compare.cases import CASES
from interop.compare.deliberate import DELIBERATE_DIFFERENCES
from interop.compare.script import Script
from interop.compare.sequence import Sequence
from interop.harness.brokers import Broker
from interop.harness.suite import Context, Result, Suite

Play = Callable[[Script], None]

_SEEDS = range(1, 41)
_BROKE_OFF = "broke off: "
# A quorum queue counts a channel that holds a message from basic.get as a consumer.
_CONSUMER_COUNT = re.compile(r" consumers=\d+")


def transcript(play: Play, broker: Broker) -> list[str]:
    script = Script(broker)
    try:
        play(script)
    except Exception as error:
        script.note(f"{_BROKE_OFF}{error!r}")
    script.finish()
    return script.lines


def difference(expected: list[str], actual: list[str]) -> str | None:
    """The transcript up to where the two part, and then both versions."""
    pairs = zip_longest(expected, actual, fillvalue="(nothing more)")
    for index, (theirs, ours) in enumerate(pairs):
        if theirs != ours or theirs.startswith(_BROKE_OFF):
            return "\n".join([*expected[:index], f"RabbitMQ:   {theirs}", f"under test: {ours}"])
    return None


class Pair:
    """RabbitMQ, and the broker under test."""

    def __init__(self, context: Context) -> None:
        self._threads = context.cleanup.enter_context(ThreadPoolExecutor(2))
        self._brokers = (context.rabbitmq(), context.broker())

    def compare(self, test: str, play: Play) -> Result:
        expected, actual = self._threads.map(partial(transcript, play), self._brokers)
        if not difference(expected, actual):
            return Result(test)
        # On a busy machine RabbitMQ's background work can outlast a wait, so it gets a second
        # try. The broker under test gets none.
        failure = difference(transcript(play, self._brokers[0]), actual)
        return Result(test, failure, "RabbitMQ agreed at its second try")


def _run_edges(context: Context) -> Iterator[Result]:
    pair = Pair(context)
    for test in DELIBERATE_DIFFERENCES.keys() - CASES.keys():
        yield Result(test, "listed as a deliberate difference, but there is no such case")
    for test in filter(context.selects, CASES):
        result = pair.compare(test, CASES[test])
        broke_off = _BROKE_OFF in (result.failure or "")
        if context.binary and test in DELIBERATE_DIFFERENCES and not broke_off:
            stale = "listed as a deliberate difference, but the brokers agree"
            result = Result(test, None if result.failure else stale)
        yield result


def _play_sequence(seed: int, script: Script) -> None:
    Sequence(script, seed).run()
    script.lines[:] = [_CONSUMER_COUNT.sub("", line) for line in script.lines]


def _run_differential(context: Context) -> Iterator[Result]:
    pair = Pair(context)
    for seed in context.seeds or _SEEDS:
        if context.selects(test := f"seed {seed}"):
            result = pair.compare(test, partial(_play_sequence, seed))
            replay = f"\nreplay: interop/run differential --seeds {seed} -v"
            yield Result(test, result.failure and result.failure + replay, result.remark)


SUITES = [
    Suite("edges", "scripted corner cases, compared with RabbitMQ", _run_edges),
    Suite("differential", "seeded random sequences, compared with RabbitMQ", _run_differential),
]
