"""The integration tests of amqp091-go, the RabbitMQ team's Go client, from Debian's packages."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite

_PINS = (
    "golang-1.19-go=1.19.8-2",
    "golang-1.19-src=1.19.8-2",
    "golang-github-rabbitmq-amqp091-go-dev=1.5.0-2",
)
_EDITS = (
    # The check for leaked goroutines tests the library, and needs another module.
    ("go.mod", r".*goleak.*\n", ""),
    ("integration_test.go", r'.*goleak"\n', ""),
    ("integration_test.go", r"goleak\.VerifyTestMain\(m\)", "os.Exit(m.Run())"),
    # Tests of RabbitMQ's extensions would do nothing on a product with another name.
    ("integration_test.go", r'ok && (product\.\(string\)|server) == "RabbitMQ"', r'ok && \1 != ""'),
)
# These two skip themselves or fail on RabbitMQ too.
_LEFT_OUT = re.compile("PublishFlow|Issue136")
_TEST_SECONDS = 60


def _build(home: Path) -> None:
    debian, source = home / "debian", home / "source"
    install.step("apt-get", "download", *_PINS, cwd=home)
    for package in home.glob("*.deb"):
        install.step("dpkg", "--extract", package, debian)
        package.unlink()
    shutil.copytree(debian / "usr/share/gocode/src/github.com/rabbitmq/amqp091-go", source)
    for name, pattern, replacement in _EDITS:
        (source / name).write_text(re.sub(pattern, replacement, (source / name).read_text()))
    root = debian / "usr/lib/go-1.19"
    env = {"GOROOT": str(root), "GOCACHE": f"{debian}/cache", "GOPATH": f"{debian}/path"}
    env |= {"GOPROXY": "off", "CGO_ENABLED": "0"}
    flags = ["-vet=off", "-tags=integration", "-c", f"-o={home}/tests"]
    install.step(root / "bin/go", "test", *flags, cwd=source, env=env)
    shutil.rmtree(debian)


def _run(context: Context) -> Iterator[Result]:
    home = install.installed("amqp091-go", f"{_PINS} {_EDITS}", _build)
    env = {"AMQP_URL": context.broker().amqp_url}
    for file in ("integration_test.go", "connection_test.go"):
        for test in re.findall(r"^func (Test\w+)\(t ", (home / "source" / file).read_text(), re.M):
            if context.selects(test) and not _LEFT_OUT.search(test):
                command = [f"{home}/tests", "-test.v", f"-test.run=^{test}$"]
                finished = process.run(command, _TEST_SECONDS, env)
                passed = finished.code == 0 and f"--- PASS: {test} " in finished.output
                yield Result(test, None if passed else finished.output)


SUITE = Suite("amqp091-go", "the Go client's integration tests", _run)
