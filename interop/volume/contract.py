"""The drivers' contract, which is a set of Rust tests, and os-brick, on real storage."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite
from interop.volume import brick, service

_SECONDS = 3600


@cache
def _test_program() -> str:
    # `--workspace` chooses the features that `cargo test --workspace` has built already.
    command = ["cargo", "test", "--workspace", "--lib", "--no-run", "--message-format=json"]
    built = process.run(command, _SECONDS, cwd=install.REPOSITORY)
    for line in built.output.splitlines():
        artifact = json.loads(line) if line.startswith("{") else {}
        if artifact.get("executable") and artifact["target"]["name"] == "arneb_volume":
            return str(artifact["executable"])
    raise install.SetupError(built.output)


def contract(
    context: Context, label: str, runner: Sequence[str | Path], storage: str, only: str = ""
) -> Iterator[Result]:
    """`runner` starts a program where the storage is, and `only` picks among the tests."""
    listing = process.run([_test_program(), "--list", f"driver::contract::{only}"], _SECONDS)
    tests = re.findall(r"^(\S+): test$", listing.output, re.M)
    if not tests:
        raise install.SetupError(f"{listing.output}\nthe contract has no tests")
    for test in tests:
        if context.selects(name := f"{label}: {test.rpartition(':')[2]}"):
            command = ["env", f"ARNEB_TEST_STORAGE={storage}", _test_program(), "--exact", test]
            done = process.run([*runner, *command], _SECONDS)
            yield Result(name, None if "ok. 1 passed" in done.output else done.output)


def os_brick(
    context: Context,
    label: str,
    runner: Sequence[str | Path],
    backend: str,
    tests: Sequence[brick.Test] = brick.TESTS,
) -> Iterator[Result]:
    """The tests share one process, since os-brick is slow to load in a guest."""
    if names := [it.__name__ for it in tests if context.selects(f"{label}: {it.__name__}")]:
        python: list[str | Path] = [brick.python(), "-B", "-m", brick.__name__]
        command = [*runner, *python, service.binary(context), ",".join(names), backend]
        done = process.run(command, _SECONDS, cwd=install.REPOSITORY)
        for name in names:
            has_passed = done.code == 0 and f"passed: {name}\n" in done.output
            yield Result(f"{label}: {name}", None if has_passed else done.output)


def _run(context: Context) -> Iterator[Result]:
    return os_brick(context, "files", [], "--backend=a=100")


SUITE = Suite("volume-brick", "os-brick and images on files", _run, needs_arneb=True)
