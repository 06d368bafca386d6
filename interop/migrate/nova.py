"""Real Nova, in kolla-ansible's mode, takes each way of the guide in turn."""

import json
import re
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from interop.harness import process
from interop.harness.suite import Context, Result, Suite
from interop.migrate import guide
from interop.migrate.suite import remarked
from interop.migrate.traffic import rabbit_section
from interop.volume.cloud.deployment import OpenStack

_USERS = 3
_SECONDS = 180
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _until(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + _SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"it never came about that {what}"
        time.sleep(0.3)


class Users:
    """They take servers through their lives, and no request is ever repeated."""

    def __init__(self, cloud: OpenStack) -> None:
        self._urls, self._token = cloud.urls, cloud.keystone.token("admin", "admin")
        self.lives: list[str] = []
        flavor = {"id": "1", "name": "a", "vcpus": 1, "ram": 64, "disk": 1}
        self.ask("POST", "flavors", {"flavor": flavor})
        image = {"name": "a", "disk_format": "raw", "container_format": "bare"}
        self._image = self.ask("POST", "v2/images", image, "image")["id"]
        self.ask("PUT", f"v2/images/{self._image}/file", bytes(4096), "image")

    def ask(self, method: str, path: str, body: object = None, service: str = "compute") -> Any:
        kind = "octet-stream" if isinstance(body, bytes) else "json"
        headers = {"X-Auth-Token": self._token, "Content-Type": f"application/{kind}"}
        headers["OpenStack-API-Version"] = "compute 2.60"
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        url = f"{self._urls[service]}/{path}"
        request = urllib.request.Request(url, data, headers, method=method)
        with _HTTP.open(request, timeout=_SECONDS) as response:
            return json.loads(response.read() or "null")

    def _is(self, server: str, status: str) -> bool:
        try:
            now = self.ask("GET", server)["server"]
        except urllib.error.HTTPError as error:
            if error.code == 404 and status == "gone":
                return True
            raise
        assert now["status"] != "ERROR", now
        return now["status"] == status and now["OS-EXT-STS:task_state"] is None

    def live(self) -> None:
        fields = {"name": "a", "flavorRef": "1", "imageRef": self._image, "networks": "none"}
        server = f"servers/{self.ask('POST', 'servers', {'server': fields})['server']['id']}"
        _until("a server is built", partial(self._is, server, "ACTIVE"))
        # The first is a call from the API to the compute, and the second a cast.
        self.ask("POST", f"{server}/action", {"os-getConsoleOutput": {}})
        self.ask("POST", f"{server}/action", {"reboot": {"type": "HARD"}})
        _until("a server is rebooted", partial(self._is, server, "ACTIVE"))
        self.ask("DELETE", server)
        _until("a server is deleted", partial(self._is, server, "gone"))
        self.lives.append(server)

    def live_until(self, done: threading.Event) -> None:
        while not done.is_set():
            self.live()


class Journey:
    def __init__(self, context: Context) -> None:
        self._context, self._rabbitmq = context, context.rabbitmq()
        self._cloud = OpenStack(context)
        self._cloud.start(self._rabbitmq.transport_url, partial(rabbit_section, context, True))
        self._users = Users(self._cloud)

    def in_place(self) -> str:
        users, done = self._users, threading.Event()
        with ThreadPoolExecutor(_USERS) as pool:
            busy = [pool.submit(users.live_until, done) for _ in range(_USERS)]

            def go_on() -> None:
                count = len(users.lives) + 2 * _USERS
                _until(
                    "users go on",
                    lambda: len(users.lives) >= count or any(it.done() for it in busy),
                )

            try:
                go_on()
                (self._arneb,), outage = guide.swap_in_place(self._context, [self._rabbitmq])
                go_on()
            finally:
                done.set()
        for user in busy:
            user.result()
        assert all(it.wait(0) is None for it in self._cloud.nova_processes), "a service has ended"
        return f"{len(users.lives)} servers, {self._fanouts_arrive()}; {outage}"

    def _fanouts_arrive(self) -> str:
        """The computes tell the scheduler of each server, and it must have acknowledged it all."""

        def counts() -> tuple[int, int]:
            stream = self._arneb.api("GET", ("queues", "/", "scheduler_fanout"))
            return stream["message_stats"]["publish"], stream["message_stats"]["ack"]

        published, acknowledged = counts()
        self._users.live()
        _until("fanouts are sent", lambda: counts()[0] >= published + 2)
        _until("they arrive", lambda: counts()[1] - acknowledged >= counts()[0] - published)
        return f"{counts()[1]} fanouts through Arneb"

    def back(self) -> str:
        self._stop_nova()
        self._rabbitmq.kill()
        self._rabbitmq.port = process.free_port()
        self._rabbitmq.start()
        self._arneb.run(guide.blocks("The way back")[0])
        self._arneb.kill()
        self._start_nova(self._rabbitmq.port)
        return ""

    def to_a_new_address(self) -> str:
        command = guide.blocks("In place")[0].replace(" --suspend-listeners", "")
        self._arneb = guide.Machine(self._context, self._rabbitmq, process.free_port(), command)
        self._arneb.start()
        variables = guide.copy_the_bulk(self._arneb)
        self._stop_nova()
        self._arneb.run(variables + guide.blocks("To a new address")[0])
        self._rabbitmq.kill()
        self._start_nova(self._arneb.port)
        return self._fanouts_arrive()

    def _stop_nova(self) -> None:
        for service in self._cloud.nova_processes:
            service.kill()

    def _start_nova(self, port: int) -> None:
        """Gives it a new broker, and takes a server through its life there."""
        cloud = self._cloud
        for path in cloud.folder.glob("*.conf"):
            path.write_text(re.sub(r"(rabbit://.*:)\d+", rf"\g<1>{port}", path.read_text()))
        # nova-manage finds nova.conf in the home folder.
        env = {"HOME": str(cloud.folder), "PATH": f"{cloud.venv}:/usr/bin:/bin"}
        cells = process.run(["nova-manage", "cell_v2", "list_cells"], _SECONDS, env).output
        (env["CELL_UUID"],) = re.findall(r"cell1 *\| *([\w-]+)", cells)
        update = process.run(["bash", "-ec", guide.blocks("To a new address")[1]], _SECONDS, env)
        assert update.code == 0, update.output

        def report_times() -> set[str]:
            services = self._users.ask("GET", "os-services")["services"]
            return {f"{it['id']} {it['updated_at']}" for it in services}

        cloud.start_nova()
        before = report_times()
        _until("every service has reported", lambda: not report_times() & before)
        self._users.live()


def _run(context: Context) -> Iterator[Result]:
    journey = Journey(context)
    for name, leg in (
        ("Nova moves in place under load, with no failure and no restart", journey.in_place),
        ("Nova goes back to RabbitMQ", journey.back),
        ("Nova moves to a new address", journey.to_a_new_address),
    ):
        yield (result := remarked(name, leg))
        if result.failure:
            return


SUITE = Suite("migrate-nova", "real Nova moves by docs/migrating.md", _run, slow=True)
