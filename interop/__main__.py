"""Runs real clients and peers against a throwaway broker."""

import argparse
import os
import re
import shutil
import signal
import sys
import tempfile
import textwrap
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

from interop.harness import process
from interop.harness.install import RELEASE_BINARY, SetupError
from interop.harness.suite import Context, Result, Suite
from interop.suites import SUITES

_FAILURE_LINES = 12


@dataclass(frozen=True)
class Outcome:
    suite: Suite
    results: list[Result]
    seconds: float


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def parse_options() -> argparse.Namespace:
    listing = {suite.name: suite.summary for suite in SUITES}
    listing["all"] = "every suite but " + ", ".join(suite.name for suite in SUITES if suite.slow)
    parser = argparse.ArgumentParser(
        prog="interop/run",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:21}{text}" for name, text in listing.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    option = parser.add_argument
    option("suites", nargs="+", choices=listing, metavar="SUITE")
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "--arneb",
        type=Path,
        default=RELEASE_BINARY,
        metavar="PATH",
        help="the binary to test (default: target/release/arneb)",
    )
    target.add_argument("--broker", choices=["rabbitmq"], help="test RabbitMQ in Arneb's place")
    option("--follower", action="store_true", help="test through a follower of three nodes")
    option("-k", type=re.compile, default="", metavar="REGEX", help="only the tests that match")
    option("-v", "--verbose", action="store_true", help="print each failure in full")
    option("-j", "--jobs", type=int, default=4, help="suites to run side by side (default: 4)")
    option("--seeds", type=seed_range, metavar="N[-M]", help="the seeds for `differential`")
    options = parser.parse_intermixed_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not options.broker and not options.arneb.is_file():
        parser.error(f"there is no {options.arneb}: run `cargo build --release`, or give --arneb")
    return options


def run_suite(suite: Suite, options: argparse.Namespace, scratch: Path) -> Outcome:
    binary = None if options.broker else options.arneb.resolve()
    context = Context(
        binary, scratch / suite.name, options.k.pattern, options.seeds, options.follower
    )
    context.folder.mkdir()
    results, began = [], time.monotonic()
    try:
        with context.cleanup:
            for result in suite.run(context):
                results.append(result)
    except SetupError as error:
        results.append(Result("(set-up)", str(error)))
    except Exception:
        results.append(Result("(the suite itself)", traceback.format_exc()))
    if not results and not context.pattern:
        results.append(Result("(the suite itself)", "it ran no test"))
    return Outcome(suite, results, time.monotonic() - began)


def report(outcome: Outcome, verbose: bool) -> None:
    for result in outcome.results:
        if result.failure is not None:
            lines = result.failure.strip().splitlines()
            if not verbose and len(lines) > _FAILURE_LINES:
                lines = ["(-v prints what came before)", *lines[-_FAILURE_LINES:]]
            print(f"FAIL {outcome.suite.name} {result.test}")
            print(textwrap.indent("\n".join(lines), "    "))
        elif result.remark:
            print(f"NOTE {outcome.suite.name} {result.test}: {result.remark}")
    passed = sum(result.failure is None for result in outcome.results)
    total = len(outcome.results)
    print(f"{outcome.suite.name}: {passed} of {total} in {outcome.seconds:.0f} s", flush=True)


def main() -> int:
    options = parse_options()
    usual = [s.name for s in SUITES if not s.slow and not (s.needs_arneb and options.broker)]
    chosen = options.suites + (usual if "all" in options.suites else [])
    suites = [s for s in SUITES if s.name in chosen]
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="arneb-") as scratch:

        def abandon(number: int, _frame: object) -> None:
            process.kill_all()
            shutil.rmtree(scratch, ignore_errors=True)
            os._exit(128 + number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, abandon)
        with ThreadPoolExecutor(options.jobs) as pool:
            runs = [pool.submit(run_suite, suite, options, Path(scratch)) for suite in suites]
            for run in as_completed(runs):
                report(run.result(), options.verbose)
                results += run.result().results
    failed = sum(result.failure is not None for result in results)
    print(f"{len(results) - failed} passed, {failed} failed")
    return 1 if failed or not results else 0


if __name__ == "__main__":
    sys.exit(main())
