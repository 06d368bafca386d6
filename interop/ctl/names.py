"""Stories for RabbitMQ's commands and for Arneb under their names, over its control socket."""

import json
from collections.abc import Callable, Iterator
from functools import partial

from interop.ctl.stories import Pair
from interop.harness.suite import Result, check

_TOOLS = ["diagnostics", "plugins", "upgrade", "queues", "streams"]
COMMANDS = ["rabbitmqctl", *(f"rabbitmq-{tool}" for tool in _TOOLS)]


def _end_alike(pair: Pair, *lines: str) -> Iterator[Result]:
    """For the lines whose words differ."""
    for line in lines:
        yield pair.expect(line, pair.theirs.run(line).status)


def every_verb_is_known(pair: Pair) -> Iterator[Result]:
    def knows_all(command: str) -> None:
        lines = pair.theirs.run(f"{command} help").output.splitlines()
        verbs = {line.split()[0] for line in lines if line.startswith("   ")} - {"autocomplete"}
        unknown = [verb for verb in verbs if pair.ours.run(f"{command} help {verb}").status]
        assert verbs and not unknown, unknown

    for command in COMMANDS:
        yield check(command, partial(knows_all, command))


def probes(pair: Pair) -> Iterator[Result]:
    yield from pair.compare(
        "rabbitmqctl --version",
        "rabbitmqctl no_such_verb",
        "rabbitmqctl await_online_nodes 1",
        "rabbitmqctl enable_feature_flag all",
        "rabbitmqctl enable_feature_flag no_such_flag",
        "rabbitmqctl list_vhosts name tracing --formatter csv",
        "rabbitmq-diagnostics -q ping",
        "rabbitmq-diagnostics check_running",
        "rabbitmq-diagnostics check_local_alarms",
        "rabbitmq-diagnostics check_alarms -s",
        "rabbitmq-diagnostics check_virtual_hosts",
        "rabbitmq-diagnostics check_protocol_listener amqp",
        "rabbitmq-diagnostics check_port_listener 1",
        "rabbitmq-diagnostics check_certificate_expiration",
        "rabbitmq-diagnostics check_if_any_deprecated_features_are_used",
        "rabbitmq-diagnostics check_if_node_is_quorum_critical",
        "rabbitmq-diagnostics server_version",
        "rabbitmq-upgrade await_online_quorum_plus_one",
    )

    def cluster_status_has_the_same_keys_and_types() -> None:
        line = "rabbitmqctl cluster_status --formatter json"
        theirs, ours = (json.loads(tool.run(line).output) for tool in pair)
        assert {k: type(v) for k, v in theirs.items()} == {k: type(v) for k, v in ours.items()}

    yield check("cluster_status", cluster_status_has_the_same_keys_and_types)


def maintenance(pair: Pair) -> Iterator[Result]:
    yield from pair.compare(
        "rabbitmqctl set_log_level info",
        "rabbitmqctl trace_on",
        "rabbitmqctl trace_off",
        "rabbitmqctl suspend_listeners",
        "rabbitmqctl resume_listeners",
        "rabbitmq-upgrade drain",
        "rabbitmq-upgrade revive -q",
        "rabbitmqctl reset",
        "rabbitmqctl stop_app",
    )
    yield from _end_alike(
        pair,
        "rabbitmqctl list_users",
        "rabbitmqctl status",
        "rabbitmqctl ping",
        "rabbitmq-diagnostics check_running",
        "rabbitmq-diagnostics is_running",
    )
    yield from pair.compare("rabbitmqctl reset", "rabbitmqctl start_app", "rabbitmqctl list_users")
    yield from _end_alike(
        pair,
        "rabbitmqctl await_online_nodes 2 -t 1",
        "rabbitmqctl wait FOLDER/no.pid -t 1",
        "rabbitmqctl set_disk_free_limit plenty",
        "rabbitmqctl set_vm_memory_high_watermark 2",
        "rabbitmqctl forget_cluster_node nobody@localhost",
        "rabbitmq-plugins enable no_such_plugin",
        "rabbitmq-queues quorum_status missing",
    )


STORIES: list[Callable[[Pair], Iterator[Result]]] = [every_verb_is_known, probes, maintenance]
