"""Arneb has each of RabbitMQ's series that is not about Erlang, with the same value."""

import re
from collections import Counter

from interop.monitoring.scene import Labels, scrape, settle

PATHS = [
    "/metrics",
    "/metrics/per-object",
    "/metrics/detailed?family=queue_coarse_metrics&vhost=elsewhere",
    "/metrics/detailed?family=queue_coarse_metrics&family=queue_metrics&vhost=%2F",
    *(
        f"/metrics/detailed?family={family}"
        for family in [
            "connection_churn_metrics",
            "node_coarse_metrics",
            "node_metrics",
            "node_persister_metrics",
            "auth_attempt_metrics",
            "queue_consumer_count",
            "queue_delivery_metrics",
            "queue_exchange_metrics",
            "exchange_metrics",
            "connection_coarse_metrics",
            "connection_metrics",
            "channel_metrics",
            "channel_exchange_metrics",
            "channel_queue_metrics",
            "channel_queue_exchange_metrics",
            "vhost_status",
            "exchange_names",
            "exchange_bindings",
        ]
    ),
]

# docs/monitoring.md lists these too.
_ABSENT = re.compile(
    r"""erlang_(?!uptime) | raft_ | reductions | packets
    | io_(?!sync_ops|write_bytes) | schema_db_ | msg_store_ | queue_index_ | queue_disk_ | stream_
    | exchange_messages_confirmed | dead_lettered_confirmed""",
    re.X,
)
# These depend on the machine, the moment, or how a broker keeps its messages.
_UNEQUAL = re.compile(
    r"""process_ | memory_limit | disk_space_available | uptime | _io_ | _bytes_total
    | build_info | identity_info | _ram | paged_out
    | consumer_capacity | consumer_utilisation | head_message""",
    re.X,
)
# RabbitMQ 3 had these.
_EXTRA = re.compile("tcp_sockets|channel_prefetch")


def _sums(series: dict[Labels, float], keys: set[str]) -> Counter[Labels]:
    sums: Counter[Labels] = Counter()
    for labels, value in series.items():
        sums[frozenset(it for it in labels if it[0] in keys)] += round(value)
    return +sums


def _agree(ours: dict[Labels, float], theirs: dict[Labels, float]) -> bool:
    """By those of the labels that both have. RabbitMQ has more, and other names for channels."""
    our_keys, their_keys = ({key for labels in it for key, _ in labels} for it in (ours, theirs))
    keys = (our_keys & their_keys) - {"channel"}
    return _sums(ours, keys) == _sums(theirs, keys)


def compare(arneb_port: int, rabbitmq_port: int, path: str) -> None:
    def faults() -> list[str]:
        ours, theirs = scrape(arneb_port, path), scrape(rabbitmq_port, path)
        assert "rabbitmq_identity_info" in theirs
        found = []
        for name, series in theirs.items():
            if not name.startswith("rabbitmq_") or _ABSENT.search(name):
                continue
            if name not in ours:
                found.append(f"{name} is missing")
            elif not _UNEQUAL.search(name) and not _agree(ours[name], series):
                found.append(f"{name} is {ours[name]}, and on RabbitMQ {series}")
        unasked = (it for it in ours.keys() - theirs.keys() if it.startswith("rabbitmq_detailed"))
        return found + [f"{it} is not on RabbitMQ" for it in unasked if not _EXTRA.search(it)]

    settle(faults)
