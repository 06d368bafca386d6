"""Each story gives both tools the same commands, in order, and leaves the brokers alike."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from interop.ctl.tool import Tool
from interop.harness.suite import Result, check

_EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


@dataclass
class Pair:
    """rabbitmqctl on RabbitMQ, and `arneb ctl` on the broker under test."""

    theirs: Tool
    ours: Tool
    lag_seconds: float
    """How long the broker under test may take to show a change."""

    def __iter__(self) -> Iterator[Tool]:
        return iter((self.theirs, self.ours))

    def compare(self, *lines: str) -> Iterator[Result]:
        for line in lines:
            expected = self.theirs.run(line)
            deadline = time.monotonic() + (self.lag_seconds if line.startswith("list_") else 0)
            while True:
                actual = self.ours.run(line)
                same = actual.comparable() == expected.comparable()
                if same or time.monotonic() > deadline:
                    break
            yield Result(line, None if same else f"rabbitmqctl: {expected}\narneb ctl:   {actual}")

    def expect(self, line: str, status: int, output: str | None = None) -> Result:
        """For where `arneb ctl` differs on purpose, and for the effects of an earlier verb."""
        actual = self.ours.run(line)
        right = actual.status == status and output in (None, actual.output)
        return Result(line, None if right else f"expected {status} and {output!r}, got {actual}")


def users(pair: Pair) -> Iterator[Result]:
    yield from pair.compare("add_user nova first", "add_user nova again")
    pair.theirs.api("PUT", "users/piped", {"password": "s3cret", "tags": ""})
    pair.ours.run("add_user piped", stdin="s3cret\r\n")
    yield pair.expect("authenticate_user piped s3cret", 0)
    yield from pair.compare(
        """set_user_limits nova '{"max-connections": 3, "max-channels": 4}'""",
        "set_user_tags nova monitoring policymaker",
        "authenticate_user nova first",
        "change_password nova 'pä:ss/2'",
        "authenticate_user nova first",
        "change_password nobody x",
        "list_users",
        "list_users --formatter json",
        "list_user_limits --user nova",
    )
    yield pair.expect("authenticate_user nova 'pä:ss/2'", 0)
    yield from pair.compare("clear_user_limits nova max-channels", "list_user_limits --global")
    yield from pair.compare("clear_password nova")
    yield pair.expect("authenticate_user nova 'pä:ss/2'", 65)
    yield from pair.compare("delete_user nova", "delete_user nova", "list_users -s")


def vhosts(pair: Pair) -> Iterator[Result]:
    yield from pair.compare(
        "add_vhost cell/1 --description 'first cell' --tags a,b --default-queue-type quorum",
        "set_vhost_tags cell/1 c",
        "update_vhost_metadata cell/1 --description changed",
        "list_vhosts --no-table-headers name description tags default_queue_type",
        """set_vhost_limits -p cell/1 '{"max-connections": 3, "max-queues": 4}'""",
        """set_vhost_limits -p cell/1 '{"max-queues": 5}'""",
        "list_vhost_limits -p cell/1",
        "list_parameters -p cell/1",
        "clear_vhost_limits -p cell/1",
        "list_vhost_limits --global",
        "enable_vhost_deletion_protection cell/1",
        "disable_vhost_deletion_protection cell/1",
        "delete_vhost cell/1",
        "delete_vhost cell/1",
    )
    yield pair.expect("list_queues -p cell/1", 65)


def permissions(pair: Pair) -> Iterator[Result]:
    for tool in pair:
        tool.api("PUT", "users/cinder", {"password": "x", "tags": ""})
        tool.api("PUT", "vhosts/v", {})
    yield from pair.compare(
        "set_permissions_globally cinder a b c",
        r"set_permissions -p v cinder '^cinder\.' '' '.*'",
        "set_permissions -p nowhere cinder a b c",
        "set_permissions nobody a b c",
        "set_permissions cinder '(' b c",
        "list_user_permissions cinder",
        "clear_permissions cinder",
        "list_permissions",
        "set_topic_permissions -p v cinder amq.topic w r",
    )
    for tool in pair:
        tool.api("PUT", "topic-permissions/v/cinder", {"exchange": "x", "write": "", "read": "a"})
    yield from pair.compare(
        "list_topic_permissions -p v",
        "clear_topic_permissions -p v cinder amq.topic",
        "list_user_topic_permissions cinder",
    )


def policies(pair: Pair) -> Iterator[Result]:
    definition = '{"max-length": 5, "dead-letter-exchange": "x"}'
    yield from pair.compare(
        f"set_policy p ^q '{definition}' --priority 2 --apply-to queues",
        """set_policy p ^q '{"no-such-key": 1}'""",
        """set_operator_policy o ^q '{"max-length": 3}' --apply-to queues""",
        "list_policies",
        "list_operator_policies --formatter json",
    )
    for tool in pair:
        tool.api("PUT", "queues/%2F/q", {"durable": True})
    yield from pair.compare(
        "list_queues name policy operator_policy effective_policy_definition",
        "clear_policy p",
        "clear_policy p",
        "clear_operator_policy o",
    )
    yield pair.expect("list_operator_policies -q", 0, "")
    for tool in pair:
        tool.api("DELETE", "queues/%2F/q")


def parameters(pair: Pair) -> Iterator[Result]:
    yield from pair.compare("""set_global_parameter g '{"a": [2]}'""", "set_cluster_name east")

    def both_list_them() -> None:
        # Each broker also has parameters of its own.
        for tool in pair:
            rows = set(tool.run("list_global_parameters").output.splitlines())
            assert rows >= {"name\tvalue", 'g\t{"a":[2]}', 'cluster_name\t"east"'}, rows

    yield check("list_global_parameters", both_list_them)
    yield from pair.compare("clear_global_parameter g")
    yield pair.expect("clear_global_parameter g", 69)
    yield pair.expect("""set_parameter vhost-limits limits '{"max-queues": 50}'""", 0)
    yield pair.expect("list_vhost_limits -q", 0, '{"max-queues":50}\n')
    yield pair.expect("clear_parameter vhost-limits limits", 0)
    yield pair.expect("list_vhost_limits -q", 0, "{}\n")


def topology(pair: Pair) -> Iterator[Result]:
    arguments = {"x-message-ttl": 600_000, "x-single-active-consumer": True}
    for tool in pair:
        tool.api("PUT", "vhosts/t", {})
        tool.api("PUT", "queues/t/q", {"durable": True, "arguments": arguments})
        tool.api("PUT", "queues/%2F/full", {"durable": True})
        tool.api("PUT", "exchanges/t/x", {"type": "topic", "arguments": {"a": [1, "b"]}})
        tool.api("POST", "bindings/t/e/x/q/q", {"routing_key": "k.#", "arguments": {"a": "b"}})
        tool.publish("full", "one")
        tool.publish("full", "two")
    yield from pair.compare(
        "list_queues",
        "list_queues -p t name,type durable auto_delete exclusive state arguments consumers",
        "list_queues -p t --formatter json name messages_ready policy arguments",
        "list_queues no_such_item",
        "list_bindings -p t",
    )

    def both_list_the_exchange() -> None:
        # Only RabbitMQ has exchanges for its logs and traces.
        line = "list_exchanges -p t name type durable internal arguments"
        theirs, ours = (tool.run(line).output.splitlines() for tool in pair)
        assert [row for row in theirs if row in ours or "amq.rabbitmq." not in row] == ours, ours

    yield check("list_exchanges", both_list_the_exchange)
    yield from pair.compare(
        "delete_queue full --if-empty",
        "purge_queue full",
        "purge_queue missing",
        "list_queues -q name messages",
        "delete_queue full --if-empty --if-unused",
        "delete_queue full",
    )
    pair.ours.api("PUT", "queues/t/%1B%5B2J%09%C3%A9", {"durable": True})
    yield pair.expect("delete_queue -q -p t q", 0)
    yield pair.expect("list_queues -s -p t name", 0, "\\u{1b}[2J\\té\n")


def connections(pair: Pair) -> Iterator[Result]:
    def connect_to_both() -> None:
        for tool in pair:
            tool.disconnect()
            tool.connect()
        deadline = time.monotonic() + pair.lag_seconds
        while len(pair.ours.api("GET", "connections")) != 1 and time.monotonic() < deadline:
            time.sleep(0.05)

    def both_clients_are_told(reason: str) -> None:
        theirs, ours = (tool.clients[-1].expect("connection.close").fields for tool in pair)
        assert theirs == ours and reason in str(ours), (theirs, ours)
        for tool in pair:
            tool.clients[-1].send(0, "connection.close-ok")

    def close_by_pid() -> None:
        pids = [tool.run("list_connections -s pid").output.strip() for tool in pair]
        lines = [f"close_connection '{pid}' one" for pid in pids]
        theirs, ours = pair.theirs.run(lines[0]), pair.ours.run(lines[1])
        assert theirs.comparable() == ours.comparable(), (theirs, ours)
        both_clients_are_told("one")

    connect_to_both()
    for tool in pair:
        tool.clients[-1].send(1, "queue.declare", queue="own", exclusive=True)
        tool.clients[-1].expect("queue.declare-ok")
        tool.clients[-1].send(1, "basic.consume", queue="own", consumer="tag")
        tool.clients[-1].expect("basic.consume-ok")
    yield from pair.compare(
        "list_connections name user vhost peer_host state ssl protocol channels client_properties",
        "list_channels",
        "list_consumers",
    )
    yield check("close_connection", close_by_pid)
    for line in ("close_all_connections all", "close_all_user_connections guest all"):
        connect_to_both()
        yield from pair.compare(line)
        yield check(f"{line}: the client is told", partial(both_clients_are_told, "all"))
    yield pair.expect("close_connection gone why", 65)


def definitions(pair: Pair) -> Iterator[Result]:
    for tool in pair:
        tool.api("PUT", "users/saved", {"password": "kept", "tags": ""})
        tool.api("PUT", "permissions/%2F/saved", _EVERYTHING)
    yield from pair.compare("export_definitions FOLDER/saved.json", "import_definitions FOLDER/no")

    def each_imports_the_others_file() -> None:
        for tool, other in ((pair.ours, pair.theirs), (pair.theirs, pair.ours)):
            tool.api("DELETE", "users/saved")
            imported = tool.run(f"import_definitions {other.broker.folder / 'saved.json'}")
            assert imported.status == 0, imported
            assert tool.run("authenticate_user saved kept").status == 0

    yield check("import_definitions", each_imports_the_others_file)


def status(pair: Pair) -> Iterator[Result]:
    def labels_and_keys_are_rabbitmqctls() -> None:
        theirs, ours = (tool.run("status -q").output.splitlines() for tool in pair)
        added = {line.split(":")[0] for line in ours} - {line.split(":")[0] for line in theirs}
        assert added == {"Product name", "Product version", "Memory high watermark"}, added
        keys = [json.loads(tool.run("status --formatter json").output) for tool in pair]
        assert keys[1].keys() <= keys[0].keys(), keys
        assert None not in keys[1].values(), keys[1]
        assert keys[1]["totals"]["virtual_host_count"] == len(pair.ours.api("GET", "vhosts"))
        assert pair.ours.broker.port in [listener["port"] for listener in keys[1]["listeners"]]

    yield check("status", labels_and_keys_are_rabbitmqctls)
    yield pair.expect("ping", 0, "Ping succeeded\n")
    yield pair.expect(f"ping --api {pair.ours.broker.http_url.replace('//', '//guest:no@')}", 77)


def messages(pair: Pair) -> Iterator[Result]:
    """Arneb's own verbs, which RabbitMQ refuses."""
    tool = pair.ours
    dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    for queue, arguments in {"work": dead_letters, "dead": {}, "other": {}}.items():
        tool.api("PUT", f"queues/%2F/{queue}", {"durable": True, "arguments": arguments})
    for payload in ("a", "b\x1b", "c"):
        tool.publish("work", payload)
    if pair.lag_seconds:
        yield pair.expect("peek_messages work", 69)
        yield pair.expect("move_messages work --to-queue other", 69)
        return

    def holds(queue: str, *payloads: str) -> None:
        peeked = json.loads(tool.run(f"peek_messages {queue} --json").output)
        assert tuple(message["payload"] for message in peeked) == payloads, peeked

    row = "\twork\tfalse\t{}\t2\tstring\tb\\u{1b}\n"
    yield pair.expect("peek_messages -s work --offset 1 --count 1", 0, row)
    yield pair.expect("move_messages -q work --to-queue other --count 2", 0, "Moved 2 messages\n")
    yield check("the moved messages arrive", partial(holds, "other", "a", "b\x1b"))
    reject = {"count": 1, "ackmode": "reject_requeue_false", "encoding": "auto"}
    tool.api("POST", "queues/%2F/work/get", reject)
    yield pair.expect("move_messages -q dead --replay", 0, "Moved 1 message\n")
    yield pair.expect("move_messages -q other --replay", 69, "Moved 0 messages\n")
    yield pair.expect("move_messages -q other --to-exchange '' --routing-key work", 0)
    yield check("all messages are back", partial(holds, "work", "c", "a", "b\x1b"))


STORIES: list[Callable[[Pair], Iterator[Result]]] = [
    users,
    vhosts,
    permissions,
    policies,
    parameters,
    topology,
    connections,
    definitions,
    status,
    messages,
]
