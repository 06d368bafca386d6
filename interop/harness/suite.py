"""What a suite is given, and what it gives back."""

import re
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from interop.harness.brokers import Arneb, Broker, RabbitMQ
from interop.harness.cluster import Cluster
from interop.harness.install import SetupError


@dataclass(frozen=True)
class Result:
    test: str
    failure: str | None = None
    """Why it failed, with the gist at the end. None if it passed."""
    remark: str | None = None
    """Printed even though it passed."""


def check(test: str, body: Callable[[], object]) -> Result:
    """Runs a test that fails by raising."""
    try:
        body()
    except Exception:
        return Result(test, traceback.format_exc())
    return Result(test)


@dataclass
class Context:
    """One suite's run. The brokers that it starts, and its folder, go when it ends."""

    binary: Path | None
    """The `arneb` under test, or None if RabbitMQ stands in for it."""
    folder: Path
    pattern: str = ""
    seeds: range | None = None
    is_clustered: bool = False
    """Whether the broker under test is a follower of a cluster."""
    cleanup: ExitStack = field(default_factory=ExitStack)

    def selects(self, test: str) -> bool:
        return re.search(self.pattern, test) is not None

    def broker(self) -> Broker:
        """Starts the broker under test."""
        if self.is_clustered:
            return self.cluster().follower()
        return self.arneb() if self.binary else self.rabbitmq()

    def arneb(self, *flags: str | Path, env: Mapping[str, str] | None = None) -> Arneb:
        """Starts Arneb. The suite fails if it crashes, or does not stop cleanly in the end."""
        if self.binary is None:
            raise SetupError("this suite needs Arneb itself")
        broker = Arneb(self.new_folder("arneb"), self.binary, *flags, env=env)
        self.cleanup.callback(broker.kill)
        broker.start()
        self.cleanup.callback(broker.stop)
        return broker

    def cluster(self, node_flags: Callable[[], list[str]] = list) -> Cluster:
        """Starts three nodes of Arneb. The suite fails unless each stops cleanly in the end."""
        if self.binary is None:
            raise SetupError("this suite needs Arneb itself")
        cluster = Cluster(self.new_folder("cluster"), self.binary, node_flags)
        self.cleanup.callback(cluster.kill)
        cluster.restore()
        for node in cluster.nodes:
            self.cleanup.callback(node.stop)
        return cluster

    def rabbitmq(self, config: str = "", plugins: Sequence[str] = ()) -> RabbitMQ:
        """Starts RabbitMQ, to compare with. `config` is appended to rabbitmq.conf."""
        broker = RabbitMQ(self.new_folder("rabbitmq"), config, plugins=plugins)
        self.cleanup.callback(broker.kill)
        broker.start()
        return broker

    def new_folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.folder))


@dataclass(frozen=True)
class Suite:
    name: str
    summary: str
    run: Callable[[Context], Iterable[Result]]
    slow: bool = False
    """Left out of `all`."""
    needs_arneb: bool = False
    """Left out of `all` when RabbitMQ is under test."""
