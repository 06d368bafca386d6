"""Three Arneb nodes on loopback."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from interop.harness.brokers import Arneb
from interop.harness.process import free_port


class Cluster:
    """Its nodes run once it is restored."""

    def __init__(
        self, folder: Path, binary: Path, node_flags: Callable[[], list[str]] = list
    ) -> None:
        """`node_flags` is called for each node, and gives it more flags."""
        (secret := folder / "secret").write_text(secrets.token_hex())
        members = ",".join(f"{number}=127.0.0.1:{free_port()}" for number in (1, 2, 3))
        self.nodes = []
        for number in "123":
            (folder / number).mkdir()
            flags = ["--node", number, "--cluster", members, "--cluster-secret-file", str(secret)]
            self.nodes.append(Arneb(folder / number, binary, *flags, *node_flags()))
        hosts = ",".join(f"guest:guest@127.0.0.1:{node.port}" for node in self.nodes)
        self.transport_url = f"rabbit://{hosts}/"

    def restore(self, seconds: float = 120) -> None:
        """Starts the nodes that are not running, and waits until all of them vote."""
        for node in self.nodes:
            if not hasattr(node, "process") or node.process.wait(0) is not None:
                node.start()
        self.nodes[0].process.wait_until("a whole cluster", self._is_whole, seconds)

    def _is_whole(self) -> bool:
        with suppress(OSError):
            views = [node.api("GET", "nodes") for node in self.nodes]
            all_vote = all(it["running"] and it["role"] != "joining" for v in views for it in v)
            return all_vote and all(any(it["leader"] for it in view) for view in views)
        return False

    def leader(self) -> Arneb:
        view = self.nodes[0].api("GET", "nodes")
        return next(node for node, it in zip(self.nodes, view, strict=True) if it["leader"])

    def follower(self) -> Arneb:
        leader = self.leader()
        return next(node for node in self.nodes if node is not leader)

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()
