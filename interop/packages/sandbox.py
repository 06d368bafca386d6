"""Namespaces in which a test may use the usual ports and paths. What runs there ends with them."""

import os
import shlex
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from interop.harness import process
from interop.harness.install import SetupError
from interop.harness.suite import Context, Result, check


@dataclass(frozen=True)
class Shell:
    """Runs bash, which stops at the first command that fails, behind the command `prefix`."""

    prefix: tuple[str, ...] = ()

    def attempt(self, script: str) -> process.Finished:
        return process.run([*self.prefix, "bash", "-euo", "pipefail", "-c", script], 180)

    def __call__(self, script: str) -> str:
        """Returns the output of a script that must succeed."""
        finished = self.attempt(script)
        assert finished.code == 0, f"{script}\n{finished.output}\nexit code {finished.code}"
        return finished.output.strip()

    def fails(self, script: str, saying: str = "") -> None:
        finished = self.attempt(script)
        assert finished.code and saying in finished.output, f"{script}\n{finished}"

    def prints(self, script: str, expected: str) -> None:
        output = self(script)
        assert output == expected, f"{script}\nprinted {output!r}, and not {expected!r}"

    def eventually(self, script: str, seconds: float = 60) -> None:
        deadline = time.monotonic() + seconds
        while (finished := self.attempt(script)).code != 0:
            assert time.monotonic() < deadline, f"{script}\n{finished.output}\nnot in {seconds} s"
            time.sleep(0.2)


def quoted(*words: str | Path) -> str:
    return shlex.join(map(str, words))


class Story:
    """Tests that build on each other. So all run until one fails, whatever -k selects."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._steps: list[Callable[[], None]] = []

    def step(self, test: Callable[[], None]) -> None:
        self._steps.append(test)

    def __iter__(self) -> Iterator[Result]:
        for test in self._steps:
            result = check(test.__name__.replace("_", " "), test)
            if result.failure or self._context.selects(result.test):
                yield result
            if result.failure:
                return


def start(context: Context, command: Iterable[str | Path], init: str) -> int:
    """Runs `command` with processes, mounts, a network, a /run and a cgroup tree of its own.

    Returns the process id of the first program named `init` that it starts.
    """
    if os.geteuid() != 0:
        raise SetupError("this suite needs root")
    group = Path(tempfile.mkdtemp(prefix="arneb-", dir=_own_cgroup()))
    context.cleanup.callback(_remove_cgroup, group)
    inside = f"""
        mount -t tmpfs tmpfs /run
        umount -R /sys/fs/cgroup
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        exec {quoted(*command)}"""
    namespaces = ["--cgroup", "--net", "--pid", "--mount-proc", "--kill-child"]
    outside = f"""
        echo $$ >{quoted(group / "cgroup.procs")}
        exec {quoted("unshare", *namespaces, "sh", "-ec", inside)}"""
    holder = process.Process(["sh", "-ec", outside], context.new_folder("sandbox") / "log")
    context.cleanup.callback(holder.kill)

    def members() -> Iterator[int]:
        for file in group.rglob("cgroup.procs"):
            with suppress(OSError):
                pids = sorted(map(int, file.read_text().split()))
                yield from (
                    it for it in pids if Path(f"/proc/{it}/comm").read_text() == f"{init}\n"
                )

    found: list[int] = []

    def has_started() -> bool:
        found.extend(members())
        return bool(found)

    holder.wait_until(init, has_started)
    return found[0]


def _own_cgroup() -> Path:
    mounts = map(str.split, Path("/proc/self/mounts").read_text().splitlines())
    tree = next((it[1] for it in mounts if it[2] == "cgroup2"), None)
    if tree is None:
        raise SetupError("this suite needs cgroup2")
    return Path(tree + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


def _remove_cgroup(group: Path) -> None:
    """It can go only once the kernel has ended its last process."""
    Shell().eventually(f"find {quoted(group)} -depth -type d -delete")
