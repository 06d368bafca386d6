"""Logins at a real OpenLDAP, with the queries that RabbitMQ's users write."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from interop.compare.connection import Connection
from interop.harness.brokers import Broker
from interop.harness.install import SetupError, step
from interop.harness.process import Process, accepts, free_port
from interop.harness.suite import Context, Result, Suite, check
from interop.operating.tls import make_certificates

_BASE = "dc=example,dc=test"
_PEOPLE = ("ada", "bob", "eve", "reader")
_GROUPS = {
    "admins": ["uid=ada,ou=people"],
    "users": ["uid=bob,ou=people", "cn=admins,ou=groups"],
}


def _start_directory(context: Context, home: Path, port: int) -> Process:
    """Each person's password is `pw-NAME`. It takes an empty one too, as Active Directory does."""
    if not (slapd := shutil.which("slapd", path="/usr/sbin")):
        raise SetupError("slapd is not installed; interop/README.md lists what is needed")
    make_certificates(home)
    (home / "data").mkdir()
    lines = [f"include /etc/ldap/schema/{it}.schema" for it in ("core", "cosine", "inetorgperson")]
    lines += [f"TLSCertificateFile {home}/server.pem", f"TLSCertificateKeyFile {home}/server.key"]
    lines += ["allow bind_anon_dn", "database ldif", f"suffix {_BASE}", f"directory {home}/data"]
    (config := home / "slapd.conf").write_text("\n".join(lines) + "\n")
    entries = [f"dn: {_BASE}\nobjectClass: domain\ndc: example"]
    for unit in ("people", "groups"):
        entries.append(f"dn: ou={unit},{_BASE}\nobjectClass: organizationalUnit\nou: {unit}")
    for name in _PEOPLE:
        entries.append(
            f"dn: uid={name},ou=people,{_BASE}\nobjectClass: inetOrgPerson\nuid: {name}\n"
            f"cn: {name}\nsn: {name}\nmail: {name}@example.test\nuserPassword: pw-{name}"
        )
    for name, members in _GROUPS.items():
        listed = "".join(f"\nmember: {member},{_BASE}" for member in members)
        entries.append(f"dn: cn={name},ou=groups,{_BASE}\nobjectClass: groupOfNames{listed}")
    (ldif := home / "all.ldif").write_text("\n\n".join(entries) + "\n")
    step(slapd, "-T", "add", "-f", config, "-l", ldif)
    server = Process([slapd, "-d0", "-f", config, "-h", f"ldap://127.0.0.1:{port}"], home / "log")
    context.cleanup.callback(server.kill)
    server.wait_until("slapd", lambda: accepts(port))
    return server


def _settings(context: Context, port: int, own: str) -> Path:
    users, admins = (f'"cn={name},ou=groups,{_BASE}"' for name in ("users", "admins"))
    (file := context.new_folder("logins") / "logins.conf").write_text(f"""
auth_backends.1 = ldap
auth_backends.2 = internal
auth_ldap.servers.1 = 127.0.0.1
auth_ldap.port = {port}
auth_ldap.group_lookup_base = ou=groups,{_BASE}
auth_ldap.queries.vhost_access = {{in_group_nested, {users}}}
auth_ldap.queries.resource_access = {{'or', [{{in_group, {admins}}}, \
{{match, {{string, "${{name}}"}}, {{string, "^${{username}}-"}}}}]}}
{own}
""")
    return file


def _may(broker: Broker, user: str, password: str, queue: str | None = None) -> bool:
    """Whether the user can log in, and declare `queue` if there is one."""
    with closing(Connection(broker.port)) as connection:
        try:
            connection.log_in(user, password).call(1, "channel.open")
            if queue:
                connection.call(1, "queue.declare", queue=queue, durable=True)
        except ConnectionError:
            return False
    return True


def _run(context: Context) -> Iterator[Result]:
    server = _start_directory(context, home := context.new_folder("slapd"), port := free_port())
    pattern = f"auth_ldap.user_dn_pattern = uid=${{username}},ou=people,{_BASE}"
    lookup = (
        f"auth_ldap.dn_lookup_attribute = mail\nauth_ldap.dn_lookup_base = {_BASE}\n"
        f"auth_ldap.dn_lookup_bind.user_dn = uid=reader,ou=people,{_BASE}\n"
        "auth_ldap.dn_lookup_bind.password = pw-reader"
    )
    wary = f"{pattern}\nauth_ldap.use_starttls = true"
    trusting = f"{wary}\nauth_ldap.ssl_options.cacertfile = {home}/ca.pem"
    by_pattern, by_lookup, by_tls, by_strange_tls = (
        context.arneb("--logins", _settings(context, port, own))
        for own in (pattern, lookup, trusting, wary)
    )

    def case(expected: bool, broker: Broker, *login: str) -> Callable[[], None]:
        def body() -> None:
            assert _may(broker, *login) == expected

        return body

    def only_internal_users_are_left() -> None:
        server.kill()
        assert not _may(by_lookup, "bob@example.test", "pw-bob")
        assert _may(by_lookup, "guest", "guest")
        assert "pw-" not in by_lookup.process.output() + by_pattern.process.output()

    for test, body in {
        "a member logs in": case(True, by_pattern, "bob", "pw-bob", "bob-1"),
        "so does a nested group's": case(True, by_pattern, "ada", "pw-ada", "anything"),
        "a query keeps a user from a queue": case(False, by_pattern, "bob", "pw-bob", "ada-1"),
        "somebody in no group is refused": case(False, by_pattern, "eve", "pw-eve"),
        "a wrong password is refused": case(False, by_pattern, "ada", "pw-bob"),
        "an empty password never binds": case(False, by_pattern, "ada", ""),
        "a user is found by an attribute": case(True, by_lookup, "ada@example.test", "pw-ada"),
        "a name stays text in a filter": case(False, by_lookup, "ada@*", "pw-ada"),
        "a user logs in over StartTLS": case(True, by_tls, "ada", "pw-ada"),
        "an unknown authority is refused": case(False, by_strange_tls, "ada", "pw-ada"),
        "with no directory, only internal users are left": only_internal_users_are_left,
    }.items():
        if context.selects(test):
            yield check(test, body)


SUITE = Suite("ldap", "logins and rights from OpenLDAP", _run, needs_arneb=True)
