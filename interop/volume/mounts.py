"""A backend whose disk is not mounted."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service


def empty_backend_does_not_start_without_its_disk(context: Context, place: str) -> None:
    arneb = service.up(context, "--backend=a=10")
    disk = arneb.data_dir / place
    command: list[str | Path] = [arneb.binary, "up", "--data-dir", arneb.data_dir]
    command += ["--listen=127.0.0.1:0", "--http=none", "--volume-api=127.0.0.1:0"]
    arneb.stop()

    install.step("mount", "-t", "tmpfs", "-o", "size=1m", "none", disk)
    try:
        arneb.start()
        arneb.stop()
    finally:
        install.step("umount", "--lazy", disk)
    refusal = process.run([*command, "--backend=a=10"], 30)
    # The way out that the message names.
    arneb.flags = ("--backend=b=10",)
    arneb.start()
    arneb.volumes.create()
    assert f"arneb@a was on a disk at {disk}, which is not mounted" in refusal.output


def _run(context: Context) -> Iterator[Result]:
    test = empty_backend_does_not_start_without_its_disk
    for place in ("volumes", "volumes/a"):
        if context.selects(name := f"{test.__name__}[{place}]"):
            yield check(name, partial(test, context, place))


SUITES = [Suite("volume-mounts", "a backend whose disk is not mounted", _run, slow=True)]
