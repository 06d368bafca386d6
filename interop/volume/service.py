"""`arneb up` on loopback."""

from collections.abc import Mapping
from pathlib import Path

from interop.cinder.api import BlockStorage
from interop.harness.brokers import Arneb
from interop.harness.install import SetupError
from interop.harness.process import free_port
from interop.harness.suite import Context


class Up(Arneb):
    subcommand = "up"

    def __init__(
        self, folder: Path, binary: Path, *flags: str, env: Mapping[str, str] | None = None
    ) -> None:
        self.volumes = BlockStorage(free_port())
        address = {"ARNEB_VOLUME_API": f"127.0.0.1:{self.volumes.port}"}
        super().__init__(folder, binary, *flags, env={**address, **(env or {})})

    def start(self) -> None:
        """Returns once the volume service is ready too."""
        log = self.folder / "log"
        starts = log.read_text().count("Arneb is up") if log.exists() else 0
        super().start()
        self.process.wait_until(
            "the volume service", lambda: self.process.output().count("Arneb is up") > starts
        )


def binary(context: Context) -> Path:
    if context.binary is None:
        raise SetupError("this suite needs Arneb itself")
    return context.binary


def up(
    context: Context, *flags: str, env: Mapping[str, str] | None = None, folder: Path | None = None
) -> Up:
    """Starts it. The suite fails if it crashes, or does not stop cleanly in the end."""
    service = Up(folder or context.new_folder("up"), binary(context), *flags, env=env)
    context.cleanup.callback(service.kill)
    service.start()
    context.cleanup.callback(service.stop)
    return service
