"""What a test of the driver is given."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from interop.driver import wheel
from interop.driver.relay import Relay
from interop.harness.brokers import Broker
from interop.harness.process import Process
from interop.oslo.suite import oslo_python
from interop.rpc.peers import Cloud, Peer


@dataclass(frozen=True)
class Stage:
    cloud: Cloud
    broker: Broker
    rabbit: Peer
    """A peer on the rabbit driver, which the tests share."""
    concurrency: str
    """`threads` or `eventlet`, for whatever uses the driver."""

    def driver(self, *relays: Relay, options: str = "") -> Peer:
        """Starts a peer on the driver, whose hosts are the relays if there are any."""
        cloud = self.cloud.with_options(options)
        if relays:
            cloud = replace(cloud, base_url=f"rabbit://{','.join(it.host for it in relays)}/")
        return cloud.driver(self.concurrency)

    def relay(self) -> Relay:
        relay = Relay(self.broker.port)
        self.cloud.cleanup.callback(relay.close)
        return relay

    def url(self, scheme: str = "arneb") -> str:
        return self.cloud.url().replace("rabbit", scheme, 1)

    def start(self, *command: str | Path, env: dict[str, str] | None = None) -> Process:
        process = Process(command, self.cloud.context.new_folder("program") / "log", env)
        self.cloud.cleanup.callback(process.kill)
        return process

    def script(self, name: str, topic: str, scheme: str = "arneb") -> Process:
        """Starts a function of scripts.py."""
        python: list[str | Path] = [oslo_python(), "-W", "ignore", "-m", "interop.driver.scripts"]
        env = wheel.environment() | {"CONCURRENCY": self.concurrency}
        return self.start(*python, name, self.url(scheme), self.cloud.exchange, topic, env=env)

    def run(self, name: str, topic: str, scheme: str = "arneb") -> str:
        """Returns the output of a function of scripts.py, which must succeed."""
        script = self.script(name, topic, scheme)
        assert script.wait(90) == 0, script.output()
        return script.output()

    def publish(self, key: str, body: str) -> None:
        """Sends what no driver would."""
        properties = {"content_type": "application/json", "content_encoding": "utf-8"}
        message = {"routing_key": key, "payload": body, "payload_encoding": "string"}
        path = ["exchanges", "/", self.cloud.exchange, "publish"]
        assert self.broker.api("POST", path, message | {"properties": properties})["routed"]

    def take(self, queue: str) -> list[dict[str, Any]]:
        """Empties a queue."""
        request = {"count": 100, "ackmode": "ack_requeue_false", "encoding": "auto"}
        return list(self.broker.api("POST", ["queues", "/", queue, "get"], request))

    def idle_topic(self) -> str:
        """Returns a topic whose queues exist, and have no server."""
        topic = self.rabbit.serve()
        self.rabbit.do("stop", topic=topic)
        return topic
