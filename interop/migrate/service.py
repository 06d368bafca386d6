"""Runs in oslo.messaging's environment: `service.py serve|send NAME --config-file FILE`.

A server prints each cast and fanout that it gets. A sender makes a call, a cast and a fanout for
one number after another, prints each number, and ends once the file `stop` exists.
"""

import itertools
import logging
import os
import sys
import threading
import time
from pathlib import Path

import oslo_messaging
from oslo_config import cfg

_PAUSE_SECONDS = 0.05


def _say(line: str) -> None:
    os.write(1, f"{line}\n".encode())


class Endpoint:
    def echo(self, context: object, text: str) -> str:
        return text

    def note(self, context: object, text: str) -> None:
        _say(text)


def _serve(transport: object, name: str) -> None:
    target = oslo_messaging.Target(topic="work", server=name)
    oslo_messaging.get_rpc_server(transport, target, [Endpoint()]).start()
    _say("serving")
    threading.Event().wait()


def _send(transport: object, name: str) -> None:
    client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(topic="work"))
    for number in itertools.takewhile(lambda _: not Path("stop").exists(), itertools.count()):
        text = f"{name}-{number}"
        assert client.call({}, "echo", text=text) == text
        client.cast({}, "note", text=f"cast {text}")
        client.prepare(fanout=True).cast({}, "note", text=f"fanout {text}")
        _say(f"sent {text}")
        time.sleep(_PAUSE_SECONDS)


if __name__ == "__main__":
    logging.basicConfig()
    role, name, *options = sys.argv[1:]
    cfg.CONF(options)
    try:
        {"serve": _serve, "send": _send}[role](oslo_messaging.get_rpc_transport(cfg.CONF), name)
    except Exception:
        logging.exception("failed")
        os._exit(1)
    os._exit(0)  # the transport's threads never end
