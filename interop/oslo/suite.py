"""Runs oslo.messaging's functional tests, each in its own process, in three queue modes."""

import json
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from interop.harness import install, process
from interop.harness.brokers import Broker
from interop.harness.suite import Context, Result, Suite

_PINS = (
    "oslo.messaging==18.4.0",
    "oslo.versionedobjects==3.13.1",
    "oslo.service==4.9.0",
    "kombu==5.7.0",
    "amqp==5.4.2",
    "eventlet==0.41.4",
    "oslotest==6.2.0",
    "testscenarios==0.7.0",
)
_TEST_SECONDS = 90
_TESTS_AT_ONCE = 4
_RETRIES_MAX = 3

KOLLA: dict[str, bool | int | str] = {
    "rabbit_quorum_queue": True,
    "rabbit_transient_quorum_queue": True,
    "rabbit_stream_fanout": True,
    "rabbit_qos_prefetch_count": 50,
    "use_queue_manager": True,
}
"""What kolla-ansible sets in `[oslo_messaging_rabbit]`."""


@dataclass(frozen=True)
class Mode:
    name: str
    summary: str
    options: dict[str, bool | int | str]
    left_out: tuple[str, ...] = ()


MODES = (
    Mode("default", "its default settings", {}),
    Mode("durable", "durable queues", {"amqp_durable_queues": True}),
    Mode(
        "quorum",
        "quorum queues and streams, as kolla-ansible sets it up",
        KOLLA,
        # A batch of 100 cannot fill under a prefetch of 50.
        left_out=("test_functional.NotifyTestCase.test_simple_batch",),
    ),
)


def oslo_python() -> Path:
    """A Python that has the pinned oslo.messaging."""
    return install.venv("oslo", *_PINS) / "python"


def _worker(*arguments: str) -> list[str | Path]:
    return [oslo_python(), "-W", "ignore", "-m", "interop.oslo.worker", *arguments]


def _attempt(
    context: Context, broker: Broker, mode: Mode, extra_env: Mapping[str, str], test: str
) -> Result:
    run_id = uuid.uuid4().hex[:8]
    folder = context.new_folder("test")
    env = {
        "RPC_TRANSPORT_URL": broker.transport_url,
        "NOTIFY_TRANSPORT_URL": broker.transport_url,
        "OSLO_LOCK_PATH": str(folder),
        "OS_TEST_TIMEOUT": "60",
        "OS_LOG_CAPTURE": "1",
        **extra_env,
    }
    options = json.dumps(mode.options | {"hostname": "interop", "processname": run_id})
    finished = process.run(_worker(test, options, str(broker.port)), _TEST_SECONDS, env, folder)
    Path(f"/dev/shm/interop_{run_id}_qmanager").unlink(missing_ok=True)
    return Result(test, None if finished.code == 0 else finished.output)


def run(mode: Mode, context: Context, env: Mapping[str, str] | None = None) -> Iterator[Result]:
    listing = process.run(_worker(), _TEST_SECONDS)
    if listing.code != 0:
        raise install.SetupError(listing.output)
    tests = [t for t in listing.output.split() if t not in mode.left_out and context.selects(t)]
    attempt = partial(_attempt, context, context.broker(), mode, env or {})
    with ThreadPoolExecutor(_TESTS_AT_ONCE) as pool:
        results = list(pool.map(attempt, tests))
    # Some tests allow a message only 0.5 s, which a busy machine can miss.
    retry = sum(result.failure is not None for result in results) <= _RETRIES_MAX
    for result in results:
        if result.failure is not None and retry:
            yield Result(result.test, attempt(result.test).failure, "passed at the second try")
        else:
            yield result


SUITES = [
    Suite(f"oslo-{mode.name}", f"oslo.messaging's tests, with {mode.summary}", partial(run, mode))
    for mode in MODES
]
