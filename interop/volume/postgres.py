"""PostgreSQL on loopback, and the service's link to it."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from interop.cinder.api import BlockStorage
from interop.harness import install, process
from interop.harness.process import Process, free_port
from interop.harness.suite import Context, Result, check
from interop.volume import service


class Postgres:
    """With `tls` it also takes TLS, with a certificate for 127.0.0.1 that signs itself."""

    def __init__(self, context: Context, tls: bool = False) -> None:
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
        if programs is None:
            raise install.SetupError(
                "postgresql is not installed; interop/README.md lists what is needed"
            )
        # It refuses to run as root, and another user cannot enter the suite's folder.
        folder = Path(context.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="arneb-")))
        (folder / "password").write_text("secret")
        as_user = []
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        login = ["--username=arneb", "--pwfile=password", "--auth=scram-sha-256"]
        text = ["--encoding=UTF8", "--no-locale"]
        install.step(*as_user, programs / "initdb", *login, *text, "--no-sync", "data", cwd=folder)
        port = free_port()
        options = f"-D data -h 127.0.0.1 -p {port} -k {folder} -N 400 -c log_connections=on".split()
        self.certificate = folder / "data/server.crt"
        if tls:
            request = (
                "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=database"
                " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
                " -keyout data/server.key -out data/server.crt"
            )
            install.step(*as_user, *request.split(), cwd=folder)
            options += ["-c", "ssl=on"]
        log = context.new_folder("postgres") / "log"
        self.server = Process([*as_user, programs / "postgres", *options], log, cwd=folder)
        context.cleanup.callback(self.server.terminate)
        self.server.wait_until("PostgreSQL", lambda: "ready to accept" in self.server.output())
        self._psql = programs / "psql"
        self.url = f"postgresql://arneb:secret@127.0.0.1:{port}"

    def end_sessions(self) -> None:
        """As a restart or a failover does."""
        sql = (
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )
        install.step(self._psql, "--no-psqlrc", f"{self.url}/postgres", "-c", sql)


def _api(context: Context, database: str, port: int = 0) -> process.Command:
    """The API starts once it has migrated the database, and needs no broker until later."""
    broker = f"--url=rabbit://127.0.0.1:{free_port()}"
    flags = [broker, f"--listen=127.0.0.1:{port}", f"--database={database}"]
    return [service.binary(context), "volume", "api", *flags]


def _wait_until_ready(api: Process) -> None:
    api.wait_until("the API", lambda: "INFO ready" in api.output())


def tls_is_used_when_the_url_asks_for_it(context: Context, secure: Postgres) -> None:
    for mode in ("require", "verify-ca", "verify-full"):
        log_start = len(secure.server.output())
        query = f"sslmode={mode}&channel_binding=require&sslrootcert={secure.certificate}"
        api = Process(_api(context, f"{secure.url}/postgres?{query}"), context.folder / mode)
        context.cleanup.callback(api.kill)
        _wait_until_ready(api)
        # Its connections must not pass for those of the next mode.
        api.kill()
        assert "database=postgres SSL enabled" in secure.server.output()[log_start:], mode


def server_that_cannot_prove_its_name_is_refused(context: Context, secure: Postgres) -> None:
    trusting = f"postgres?sslmode=require&sslrootcert={secure.certificate}"
    for url, cause in (
        (f"{secure.url}/postgres?sslmode=require", "UnknownIssuer"),
        (f"{secure.url.replace('127.0.0.1', 'localhost')}/{trusting}", "not valid for name"),
        (f"{Postgres(context).url}/{trusting}", "does not support TLS"),
    ):
        refusal = process.run(_api(context, url), 60)
        assert refusal.code == 1, refusal.output
        assert cause in refusal.output, refusal.output


def no_request_fails_after_the_server_has_ended_every_session(
    context: Context, secure: Postgres
) -> None:
    volumes = BlockStorage(free_port())
    api = Process(_api(context, f"{secure.url}/postgres", volumes.port), context.folder / "api")
    context.cleanup.callback(api.kill)
    _wait_until_ready(api)
    for _ in range(2):
        volumes.lift_quota()
        assert [volumes.volumes() for _ in range(6)] == [[]] * 6
        secure.end_sessions()
    assert "due to administrator command" in secure.server.output()


def check_link(context: Context) -> Iterator[Result]:
    secure = Postgres(context, tls=True)
    for test in (
        tls_is_used_when_the_url_asks_for_it,
        server_that_cannot_prove_its_name_is_refused,
        no_request_fails_after_the_server_has_ended_every_session,
    ):
        if context.selects(test.__name__):
            yield check(test.__name__, partial(test, context, secure))
