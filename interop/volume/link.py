"""The volume service's link to PostgreSQL: TLS, restarts, failovers and freezes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from interop.cinder.api import BlockStorage, WrongAnswerError
from interop.harness import process
from interop.harness.process import Process, free_port
from interop.harness.suite import Context, Result, Suite, check
from interop.volume import service
from interop.volume.postgres import Postgres

_KEY = "-noenc -text -keyout data/server.key"
# Each leaves the certificate to trust in root.crt.
_WITH_ALTERNATIVE_NAME = (
    f"req -new -x509 {_KEY} -out data/server.crt -subj /CN=database"
    " -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    "x509 -in data/server.crt -out root.crt",
)
# These two are made as PostgreSQL's manual says under "Creating Certificates".
_SELF_SIGNED = (
    f"req -new -x509 {_KEY} -out data/server.crt -subj /CN=localhost",
    "x509 -in data/server.crt -text -out root.crt",
)
_SIGNED_BY_A_ROOT = (
    "req -new -noenc -text -out root.csr -keyout root.key -subj /CN=root",
    "x509 -req -in root.csr -text -extfile /etc/ssl/openssl.cnf -extensions v3_ca"
    " -signkey root.key -out root.crt",
    f"req -new {_KEY} -out server.csr -subj /CN=localhost",
    "x509 -req -in server.csr -text -CA root.crt -CAkey root.key -CAcreateserial"
    " -out data/server.crt",
)
_RECIPES = (_WITH_ALTERNATIVE_NAME, _SELF_SIGNED, _SIGNED_BY_A_ROOT)


def _secure(postgres: Postgres, recipe: tuple[str, ...]) -> Path:
    """Restarts it with a new certificate for `localhost`, and returns the file to trust."""
    postgres.stop()
    for command in recipe:
        postgres.run("openssl", *command.split())
    postgres.start("ssl=on")
    return postgres.folder / "root.crt"


def _url(*addresses: str, query: str = "") -> str:
    return f"postgresql://arneb:secret@{','.join(addresses)}/postgres?{query}"


def _command(context: Context, database: str, port: int = 0) -> process.Command:
    """The API starts once it has migrated the database, and needs no broker until later."""
    broker = f"--url=rabbit://127.0.0.1:{free_port()}"
    flags = [broker, f"--listen=127.0.0.1:{port}", f"--database={database}"]
    return [service.binary(context), "volume", "api", *flags]


def _start(context: Context, database: str) -> BlockStorage:
    volumes = BlockStorage(free_port())
    api = Process(_command(context, database, volumes.port), context.new_folder("api") / "log")
    context.cleanup.callback(api.kill)
    api.wait_until("the API", lambda: "INFO ready" in api.output())
    return volumes


def _assert_refused(context: Context, database: str, cause: str) -> None:
    refusal = process.run(_command(context, database), 60)
    assert refusal.code == 1, refusal.output
    assert cause in refusal.output, refusal.output
    assert "secret" not in refusal.output


def _add_type(api: BlockStorage, name: str, status: int = 200) -> None:
    api.request("POST", "/types", (status,), {"volume_type": {"name": name}})


def _types(api: BlockStorage) -> set[str]:
    listed = api.request("GET", "/types", (200,))["volume_types"]
    return {it["name"] for it in listed} - {"__DEFAULT__"}


def _can_write(api: BlockStorage) -> bool:
    try:
        api.lift_quota()
    except WrongAnswerError:
        return False
    return True


def tls_is_used_when_the_url_asks_for_it(context: Context, postgres: Postgres) -> None:
    root = _secure(postgres, _WITH_ALTERNATIVE_NAME)
    for mode in ("", "sslmode=require", "sslmode=verify-ca", "sslmode=verify-full"):
        # The server takes this login only over TLS.
        query = f"channel_binding=require&sslrootcert={root}&{mode}"
        _start(context, _url(f"localhost:{postgres.port}", query=query)).lift_quota()


def certificate_passes_only_under_its_own_root_and_name(
    context: Context, postgres: Postgres
) -> None:
    named = f"localhost:{postgres.port}"
    for recipe in _RECIPES:
        others_root = context.folder / "other.crt"
        others_root.write_bytes(_secure(postgres, recipe).read_bytes())
        query = f"sslmode=verify-full&sslrootcert={_secure(postgres, recipe)}"
        _start(context, _url(named, query=query)).lift_quota()
        _assert_refused(context, _url(postgres.address, query=query), "invalid peer certificate")
        for query in ("sslmode=require", f"sslrootcert={others_root}"):
            _assert_refused(context, _url(named, query=query), "invalid peer certificate")


def link_beyond_loopback_is_plain_only_if_the_url_says_so(
    context: Context, postgres: Postgres
) -> None:
    # It is no loopback address, and yet Linux connects it to this machine.
    address = f"0.0.0.0:{postgres.port}"
    _assert_refused(context, _url(address), "sslmode=disable")
    _assert_refused(context, _url(postgres.address, query="sslmode=require"), "not support TLS")
    assert "connection authorized" not in postgres.server.output()
    _start(context, _url(address, query="sslmode=disable")).lift_quota()


def no_request_fails_after_the_server_has_ended_every_session(
    context: Context, postgres: Postgres
) -> None:
    api = _start(context, _url(postgres.address))
    for _ in range(2):
        api.lift_quota()
        assert [api.volumes() for _ in range(6)] == [[]] * 6
        postgres.end_sessions()
    assert "due to administrator command" in postgres.server.output()


def writes_return_to_a_primary_that_has_restarted(context: Context, primary: Postgres) -> None:
    standby = Postgres(context, primary)
    api = _start(context, _url(primary.address, standby.address))
    primary.stop()
    _add_type(api, "lost", 503)
    primary.start()
    _add_type(api, "kept")
    assert _types(api) == {"kept"}


def writes_leave_a_server_that_has_turned_read_only(context: Context, first: Postgres) -> None:
    second = Postgres(context)
    _start(context, _url(second.address))
    api = _start(context, _url(first.address, second.address))
    first.sql("ALTER SYSTEM SET default_transaction_read_only = on")
    first.sql("SELECT pg_reload_conf()")
    first.server.wait_until("the setting", lambda: not _can_write(api), 30)
    api.lift_quota()


def frozen_server_fails_requests_and_makes_none_of_them_later(
    context: Context, postgres: Postgres
) -> None:
    api = _start(context, _url(postgres.address))
    assert _types(api) == set()
    with postgres.frozen(), ThreadPoolExecutor(20) as clients:
        answers = [clients.submit(_add_type, api, f"lost {n}", 503) for n in range(4)]
        answers += [clients.submit(api.request, "GET", "/types", (503,)) for _ in range(16)]
        for answer in answers:
            answer.result()
    _add_type(api, "kept")
    assert _types(api) == {"kept"}


def writes_go_to_the_standby_that_replaces_a_frozen_primary(
    context: Context, primary: Postgres
) -> None:
    _start(context, _url(primary.address))
    standby = Postgres(context, primary)
    api = _start(context, _url(primary.address, standby.address, query="connect_timeout=2"))
    with primary.frozen():
        standby.sql("SELECT pg_promote()")
        standby.server.wait_until("a write", lambda: _can_write(api), 90)


def _run(context: Context) -> Iterator[Result]:
    for test in (
        tls_is_used_when_the_url_asks_for_it,
        certificate_passes_only_under_its_own_root_and_name,
        link_beyond_loopback_is_plain_only_if_the_url_says_so,
        no_request_fails_after_the_server_has_ended_every_session,
        writes_return_to_a_primary_that_has_restarted,
        writes_leave_a_server_that_has_turned_read_only,
        frozen_server_fails_requests_and_makes_none_of_them_later,
        writes_go_to_the_standby_that_replaces_a_frozen_primary,
    ):
        if context.selects(test.__name__):
            with ExitStack() as cleanup:
                own = replace(context, cleanup=cleanup)
                result = check(test.__name__, partial(test, own, Postgres(own)))
            yield result


SUITE = Suite("volume-link", "TLS, failovers and freezes of PostgreSQL", _run, needs_arneb=True)
