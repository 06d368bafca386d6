"""A WSGI application that makes a call as it loads, and one for each request."""

import json
import os
from collections.abc import Callable
from typing import Any

import oslo_messaging
from oslo_config import cfg

_transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), os.environ["TRANSPORT_URL"])
_target = oslo_messaging.Target(exchange=os.environ["EXCHANGE"], topic=os.environ["TOPIC"])
_client = oslo_messaging.get_rpc_client(_transport, _target, timeout=30)
_client.call({}, "echo", value="loading")


def application(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    echoed = _client.call({}, "echo", value=environ["QUERY_STRING"])
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps(echoed).encode()]
