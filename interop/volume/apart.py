"""The Rust tests of the volume service, with its three parts apart on PostgreSQL and RabbitMQ."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from interop.harness import install, process
from interop.harness.suite import Context, Result, Suite
from interop.volume.postgres import Postgres

# `--workspace` chooses the features that `cargo test --workspace` has built already.
_CARGO_TEST = ("cargo", "test", "--workspace", "--test", "process", "--")
_SECONDS = 1200
_DATABASE_TESTS = (
    "volumes::lists::",
    "volumes::importing::",
    "volumes::groups::group_shares",
    "volumes::migration::volume_moves",
    "volumes::races::two_",
    "volumes::bad_input::odd_names",
    "volumes::attaching::older_actions",
    "volumes::crashes::files_match_the_list_after_kills_of_each_part",
)


def _run(
    context: Context, filters: Sequence[str], on_rabbitmq: bool, is_pooled: bool = False
) -> Iterator[Result]:
    listing = process.run([*_CARGO_TEST, "--list", *filters], _SECONDS, cwd=install.REPOSITORY)
    if listing.code != 0:
        raise install.SetupError(listing.output)
    tests = list(filter(context.selects, re.findall(r"^(\S+): test$", listing.output, re.M)))
    if not tests:
        return
    postgres = Postgres(context)
    env = {"ARNEB_TEST_POSTGRES": postgres.behind_pgbouncer() if is_pooled else postgres.url}
    signs_of_use: list[Callable[[], bool]] = [lambda: "database=test_" in postgres.server.output()]
    if on_rabbitmq:
        broker = context.rabbitmq()
        env["ARNEB_TEST_AMQP"] = f"127.0.0.1:{broker.port}"
        env["ARNEB_TEST_MANAGEMENT"] = f"127.0.0.1:{broker.http_port}"
        signs_of_use.append(lambda: len(broker.api("GET", "vhosts")) > 1)

    command = [*_CARGO_TEST, "--test-threads=4", "--exact", *tests]
    output = process.run(command, _SECONDS, env, install.REPOSITORY).output
    for test in tests:
        passed = f"test {test} ... ok" in output
        own = re.search(rf"^---- {test} stdout ----$(.*?)^(----|failures:)", output, re.M | re.S)
        yield Result(test, None if passed else own[1] if own else output)
    if not context.pattern and not all(sign() for sign in signs_of_use):
        yield Result("(the suite itself)", "the tests did not use the peers that it started")


SUITES = [
    Suite(
        "volume-apart",
        "the volume tests on PostgreSQL and RabbitMQ",
        partial(_run, filters=("volumes::",), on_rabbitmq=True),
        slow=True,
    ),
    Suite(
        "volume-sql",
        "those of them that lean on the database, on PostgreSQL",
        partial(_run, filters=_DATABASE_TESTS, on_rabbitmq=False),
        needs_arneb=True,
    ),
    Suite(
        "volume-pooled",
        "the same through pgbouncer, which gives each transaction another session",
        partial(_run, filters=_DATABASE_TESTS, on_rabbitmq=False, is_pooled=True),
        needs_arneb=True,
    ),
]
