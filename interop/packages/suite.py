"""The suites of this folder."""

from collections.abc import Iterator
from functools import partial

from interop.harness.suite import Context, Result, Suite
from interop.packages import (
    bare,
    debian,
    image,
    kubernetes,
    linters,
    podman,
    replacing,
    script,
    service,
)
from interop.packages.formats import Deb, Rpm


def _debs(context: Context) -> Iterator[Result]:
    debian.build(context, "deb")
    yield from bare.run(context)
    yield from service.run(context, Deb)


def _containers(context: Context) -> Iterator[Result]:
    shell = podman.start(context)
    yield from image.run(context, shell)
    yield from kubernetes.run(context, shell)


def _lint(context: Context) -> Iterator[Result]:
    yield from script.run(context)
    yield from linters.run(context)


_suite = partial(Suite, needs_arneb=True)

SUITES = [
    _suite("deb", "the .deb packages in a bare root, and under systemd", _debs),
    _suite("rpm", "the .rpm packages under systemd", partial(service.run, kind=Rpm)),
    _suite("deb-replace", "the .deb in place of Debian's RabbitMQ", replacing.run, slow=True),
    _suite("containers", "the image, the compose file and three pods", _containers, slow=True),
    _suite("package-lint", "scripts/package, and each format's linter", _lint, slow=True),
]
