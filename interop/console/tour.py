"""Given `PORT HTTP_URL FOLDER`, plays a small cloud's traffic and photographs each page."""

import json
import math
import random
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import amqp

from interop.console.browser import Console, chromium

_WARM_UP_SECONDS = 70
_DEAD = {"x-dead-letter-exchange": "dead-letters"}
# Each queue's exchange, arguments, and messages a second in and out
_QUEUES: dict[str, tuple[str, dict[str, str], int, int]] = {
    "conductor": ("nova", {"x-queue-type": "quorum"}, 300, 380),
    "scheduler": ("nova", {"x-queue-type": "quorum"}, 60, 75),
    "compute.host-1": ("nova", {}, 20, 40),
    "compute.host-2": ("nova", {}, 6, 0),
    "cinder-scheduler": ("openstack", {}, 20, 24),
    "cinder-volume.lvm": ("openstack", _DEAD, 30, 32),
    "notifications.info": ("openstack", _DEAD, 130, 130),
    "failed": ("dead-letters", {}, 0, 0),
}
_PAGES: dict[str, dict[str, str]] = {
    **{page: {} for page in ("queues", "exchanges", "routing", "connections", "policies")},
    **{page: {} for page in ("users", "vhosts")},
    "exchange": {"vhost": "/", "name": "nova"},
    "queue": {"vhost": "/", "name": "failed"},
}


def _serve(port: str, queue: str) -> None:
    exchange, arguments, rate_in, rate_out = _QUEUES[queue]
    connection = amqp.Connection(f"127.0.0.1:{port}", client_properties={"connection_name": queue})
    connection.connect()
    channel, chance = connection.channel(), random.Random(queue)
    channel.exchange_declare(exchange, "topic", durable=True, auto_delete=False)
    channel.queue_declare(queue, durable=True, auto_delete=False, arguments=arguments)
    channel.queue_bind(queue, exchange, queue if rate_in else "#")
    held: list[amqp.Message] = []
    if rate_out:
        channel.basic_qos(0, rate_out // 2, False)
        channel.basic_consume(queue, callback=held.append)
    body = json.dumps({"method": "create_volume", "args": {"size": 10, "zone": "nova"}})
    while True:
        swell = 1 + 0.5 * math.sin(time.monotonic() / 6) + 0.2 * math.sin(time.monotonic() / 2)
        for _ in range(round(rate_in * swell / 4)):
            message = amqp.Message(body, content_type="application/json")
            channel.basic_publish(message, exchange, queue)
        with suppress(TimeoutError):
            while True:
                connection.drain_events(0.01)
        for message in held[: rate_out // 4]:
            if chance.random() < 0.01:
                channel.basic_reject(message.delivery_tag, requeue=arguments != _DEAD)
            else:
                channel.basic_ack(message.delivery_tag)
        del held[: rate_out // 4]
        time.sleep(0.25)


def _photograph(console: Console, file: Path) -> None:
    for theme in ("light", "dark"):
        console.page.emulate_media(color_scheme=theme)
        console.page.screenshot(path=f"{file}-{theme}.png", full_page=True)


def main(port: str, url: str, folder: Path) -> None:
    for queue in _QUEUES:
        threading.Thread(target=_serve, args=(port, queue), daemon=True).start()
    time.sleep(_WARM_UP_SECONDS)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 830}, device_scale_factor=1.5)
        console = Console(page, url)
        page.get_by_label("Password").wait_for()
        _photograph(console, folder / "login")
        console.log_in()
        _photograph(console, folder / "overview")
        for name, params in _PAGES.items():
            console.open(name, **params)
            if name == "queue":
                console.click("Peek")
                page.locator("pre").first.wait_for()
            _photograph(console, folder / name)
        console.click("Move")
        _photograph(console, folder / "dialog")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
