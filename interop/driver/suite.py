"""Runs the tests of this folder. The `rpc` suites run the driver against the rabbit driver."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import ModuleType

from interop.driver import (
    test_faults,
    test_interpreters,
    test_likeness,
    test_package,
    test_web_servers,
    wheel,
)
from interop.driver.stage import Stage
from interop.harness.suite import Context, Result, Suite, check
from interop.oslo import suite as oslo
from interop.rpc.peers import Cloud, unique
from interop.rpc.suite import Test, selected_tests

_TESTS_AT_ONCE = 3


def _run(plan: Sequence[tuple[str, ModuleType]], context: Context) -> Iterator[Result]:
    broker = context.broker()
    cloud = Cloud(context, broker.transport_url, "", unique("driver"), context.cleanup)
    rabbit = cloud.python()

    def run(concurrency: str, name: str, test: Test) -> Result:
        with ExitStack() as cleanup:
            stage = Stage(replace(cloud, cleanup=cleanup), broker, rabbit, concurrency)
            return check(name, partial(test, stage))

    wheel.unpacked()
    with ThreadPoolExecutor(_TESTS_AT_ONCE) as pool:
        running = [
            pool.submit(run, concurrency, name, test)
            for concurrency, module in plan
            for name, test in selected_tests(context, module, concurrency)
        ]
        yield from (each.result() for each in running)


def _run_oslo(mode: oslo.Mode, context: Context) -> Iterator[Result]:
    return oslo.run(mode, context, wheel.environment() | {"OSLO_DRIVER": "arneb"})


_PLAN = [
    *(
        (it, module)
        for module in (test_faults, test_interpreters)
        for it in ("threads", "eventlet")
    ),
    ("threads", test_likeness),
    ("threads", test_web_servers),
]

SUITES = [
    Suite("driver", "the oslo.messaging driver in faults, forks and servers", partial(_run, _PLAN)),
    Suite(
        "driver-package",
        "the driver installs from its wheel, from git and from its source package",
        partial(_run, [("threads", test_package)]),
        slow=True,
    ),
    *(
        Suite(
            f"driver-oslo-{mode.name}",
            f"oslo.messaging's tests on the driver, with {mode.summary}",
            partial(_run_oslo, mode),
            slow=mode.name != "quorum",
        )
        for mode in oslo.MODES
    ),
]
