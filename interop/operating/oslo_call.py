"""Serves and calls one method with oslo.messaging, as `--config-file FILE` sets it up."""

import logging
import os
import sys
import uuid

import oslo_messaging
from oslo_config import cfg

# Many TLS records, and more than one frame.
_TEXT = "é" * 100_000


class Endpoint:
    def shout(self, context: object, text: str) -> str:
        return text.upper()


if __name__ == "__main__":
    logging.basicConfig()
    cfg.CONF(sys.argv[1:])
    transport = oslo_messaging.get_rpc_transport(cfg.CONF)
    target = oslo_messaging.Target(topic=uuid.uuid4().hex, server="one")
    oslo_messaging.get_rpc_server(transport, target, [Endpoint()]).start()
    client = oslo_messaging.get_rpc_client(transport, target, timeout=30)
    answer = client.call({}, "shout", text=_TEXT)
    os._exit(0 if answer == _TEXT.upper() else 1)  # the server's threads never end
