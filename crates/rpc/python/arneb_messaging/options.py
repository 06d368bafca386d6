"""From `[oslo_messaging_rabbit]` and a transport URL to the one URL that the library reads."""

from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_messaging._drivers import amqp, amqpdriver, common, impl_rabbit

_GROUP = "oslo_messaging_rabbit"
_PASSED_ON = (
    "amqp_auto_delete",
    "amqp_durable_queues",
    "direct_mandatory_flag",
    "enable_cancel_on_failover",
    "heartbeat_rate",
    "kombu_compression",
    "kombu_failover_strategy",
    "kombu_reconnect_delay",
    "kombu_reconnect_splay",
    "processname",
    "rabbit_ha_queues",
    "rabbit_interval_max",
    "rabbit_login_method",
    "rabbit_quorum_delivery_limit",
    "rabbit_quorum_max_memory_bytes",
    "rabbit_quorum_max_memory_length",
    "rabbit_quorum_queue",
    "rabbit_retry_backoff",
    "rabbit_retry_interval",
    "rabbit_stream_fanout",
    "rabbit_transient_queues_ttl",
    "rabbit_transient_quorum_queue",
    "ssl",
)
_OFF_WHEN_NEGATIVE = (
    "heartbeat_timeout_threshold",
    "kombu_missing_consumer_retry_timeout",
    "rabbit_qos_prefetch_count",
)
_ONLY_WITH_SSL = (
    "ssl_ca_file",
    "ssl_cert_file",
    "ssl_key_file",
    "tls_maximum_version",
    "tls_minimum_version",
)


def register(conf: Any, url: Any) -> Any:
    """Returns `conf` with the rabbit driver's options, which the URL's query overrides.

    An unknown name in the query raises `NoSuchOptError`.
    """
    group = cfg.OptGroup(name=_GROUP, title="RabbitMQ driver options")
    conf.register_group(group)
    conf.register_opts(impl_rabbit.rabbit_opts + amqp.amqp_opts, group=group)
    return common.ConfigOptsProxy(conf, url, _GROUP)


def library_url(conf: Any, url: Any) -> str:
    """Returns a URL that has every option in its query. It holds the passwords."""
    options = conf[_GROUP]
    # An older oslo.messaging lacks some of the options.
    query = {name: options.get(name) for name in _PASSED_ON if name in options}
    query |= {name: max(options[name] or 0, 0) for name in _OFF_WHEN_NEGATIVE}
    if options.ssl:
        query |= _tls_versions(options.ssl_version)
        query |= {it: options[it] for it in _ONLY_WITH_SSL if getattr(options, it, None)}
    query = {name: value for name, value in query.items() if value is not None}
    # Python takes longer than the library would poll for, so polling would only cost CPU.
    query["busy_poll"] = False
    return str(oslo_messaging.TransportURL(conf, "rabbit", url.virtual_host, url.hosts, query))


def queue_manager(conf: Any) -> Any:
    """Returns oslo.messaging's own queue manager, if the options ask for one.

    The library has one too, but with a count of its own. A process that uses both drivers, as Nova
    does while a cell is mapped to `rabbit://`, would then give two reply queues one name.
    """
    options = conf[_GROUP]
    if not options.use_queue_manager:
        return None
    return amqpdriver.QManager(hostname=options.hostname, processname=options.processname)


def _tls_versions(ssl_version: str | None) -> dict[str, str]:
    match (ssl_version or "sslv23").lower():
        case "sslv23":  # OpenSSL's name for the newest version that both ends have
            return {}
        case "tlsv1_2":
            return {"tls_maximum_version": "1.2"}
    raise RuntimeError(f"Invalid SSL version : {ssl_version}. The oldest supported is TLSv1_2")
