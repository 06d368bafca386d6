"""PostgreSQL on loopback, with a standby and pgbouncer."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from interop.harness import install
from interop.harness.process import Process, accepts, free_port
from interop.harness.suite import Context

# Neither server runs as root.
_AS_USER = (
    ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.geteuid() == 0 else []
)
_POOLER_CONFIG = """\
[databases]
* = host=127.0.0.1 port={server_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
max_client_conn = 400
server_round_robin = 1
"""


def _missing(package: str) -> install.SetupError:
    return install.SetupError(f"{package} is not installed; interop/README.md lists what is needed")


class Postgres:
    """A new database, or a standby of `primary`."""

    def __init__(self, context: Context, primary: "Postgres | None" = None) -> None:
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
        if programs is None:
            raise _missing("postgresql")
        self._context, self._programs = context, programs
        # Another user cannot enter the suite's folder.
        folder = context.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="arneb-"))
        self.folder = Path(folder)
        if _AS_USER:
            shutil.chown(folder, "nobody")
        if primary:
            copy = ["--checkpoint=fast", "--write-recovery-conf", "--no-sync", "--pgdata=data"]
            self.run(programs / "pg_basebackup", f"--dbname={primary.url}", *copy)
        else:
            (self.folder / "password").write_text("secret")
            login = ["--username=arneb", "--pwfile=password", "--auth=scram-sha-256"]
            text = ["--encoding=UTF8", "--no-locale"]
            self.run(programs / "initdb", *login, *text, "--no-sync", "data")
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url: str = f"postgresql://arneb:secret@{self.address}"
        self.start()
        context.cleanup.callback(self.stop)

    def run(self, *command: str | Path) -> None:
        """Runs a program as the server's user, in its folder."""
        install.step(*_AS_USER, *command, cwd=self.folder)

    def start(self, *settings: str) -> None:
        options = f"-D data -h 127.0.0.1 -p {self.port} -k {self.folder} -N 400".split()
        options += [f"--{setting}" for setting in ("log_connections=on", *settings)]
        log = self._context.new_folder("postgres") / "log"
        command = [*_AS_USER, str(self._programs / "postgres"), *options]
        self.server = Process(command, log, cwd=self.folder)
        self.server.wait_until("PostgreSQL", lambda: "ready to accept" in self.server.output())

    def stop(self) -> None:
        """Ends its sessions, and does not wait for their clients."""
        if self.server.wait(0) is None:
            os.kill(self.server.pid, signal.SIGINT)
            self.server.wait(30)
        self.server.kill()

    def sql(self, statement: str) -> None:
        install.step(self._programs / "psql", "-X", f"{self.url}/postgres", "-c", statement)

    def end_sessions(self) -> None:
        """As a restart or a failover does."""
        self.sql(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The kernel goes on accepting connections and answering keepalives."""
        pid = self.server.pid
        os.kill(pid, signal.SIGSTOP)
        # Each of its children leads a process group of its own.
        children = [int(it) for it in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
        try:
            for child in children:
                os.kill(child, signal.SIGSTOP)
            yield
        finally:
            for each in (*children, pid):
                with suppress(ProcessLookupError):
                    os.kill(each, signal.SIGCONT)

    def behind_pgbouncer(self) -> str:
        """Starts pgbouncer in transaction mode, and returns its URL."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if program is None:
            raise _missing("pgbouncer")
        port = free_port()
        config = _POOLER_CONFIG.format(server_port=self.port, port=port)
        (self.folder / "pgbouncer.ini").write_text(config)
        (self.folder / "users").write_text('"arneb" "secret"\n')
        log = self._context.new_folder("pgbouncer") / "log"
        pooler = Process([*_AS_USER, program, "pgbouncer.ini"], log, cwd=self.folder)
        self._context.cleanup.callback(pooler.kill)
        pooler.wait_until("pgbouncer", lambda: accepts(port))
        return f"postgresql://arneb:secret@127.0.0.1:{port}"
